"""Holding signals."""

import signal

import pytest

from surefoot.training.interrupts import Interrupts


@pytest.mark.parametrize(
    ("number", "second_too", "survived"),
    [(signal.SIGINT, False, 1), (signal.SIGINT, True, 2), (signal.SIGTERM, False, 2)],
)
def test_a_signal_waits_for_the_end_of_the_block_but_a_second_ctrl_c_need_not(number, second_too, survived):
    before, sent = signal.getsignal(number), []
    with pytest.raises(KeyboardInterrupt), Interrupts().held(second_too=second_too):
        for _ in range(2):
            signal.raise_signal(number)
            sent.append(number)
    assert len(sent) == survived
    assert signal.getsignal(number) is before
