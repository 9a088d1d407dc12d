"""Summaries of runs and scores, with the commands that come next."""

import textwrap
from pathlib import Path
from typing import Any

import numpy as np

from surefoot.cli.output import Report, counted
from surefoot.cli.saved_run import SavedRun
from surefoot.experience.score import Score
from surefoot.networks.model import AbstractModel
from surefoot.networks.policy import Policy
from surefoot.storage.outputs import BEST
from surefoot.storage.records import has_schedule
from surefoot.training.many import Many
from surefoot.training.recorder import Run
from surefoot.training.reopen import command_line, needed_again


def of_run(run: Run) -> Report:
    rate = f" ({run.steps_per_second:,.0f} steps/s once compiled)" if run.steps_per_second else ""
    lines = [f"Trained for {run.steps:,} steps in {run.seconds:,.1f} s{rate}."]
    if run.verdict:
        lines.append(str(run.verdict))
    elif run.score:
        lines.append(score_text(run.score))
    lines += _about_the_best(run)
    if run.out:
        commands = _next_commands(run.out, run.steps, run.policy.model)
        lines += [f"Saved in {run.out}. Next:", *(f"  {command}" for command in commands)]
    data = {"steps": run.steps, "seconds": run.seconds, "steps_per_second": run.steps_per_second, "out": run.out}
    verdict = {"verdict": run.verdict.to_json()} if run.verdict else {}
    best = run.best and {"steps": run.best.steps, "mean_return": run.best.mean_return}
    return Report("\n".join(lines), data | {"eval": run.score and score_data(run.score), "best": best} | verdict)


def of_many(many: Many, out: object) -> Report:
    runs, seconds, steps = many.runs, many.seconds, sum(run.steps for run in many.runs)
    rate = many.at_once * float(np.mean([run.steps_per_second for run in runs]))
    lines = [f"Trained {counted(len(runs), 'seed')} for {steps:,} steps ({rate:,.0f} steps/s once compiled)."]
    for run in runs:
        ending = run.failure or (run.score and score_text(run.score)) or f"{run.steps:,} steps."
        lines.append(f"  Seed {run.seed}{' failed' * bool(run.failure)}: {ending}")
        lines += [textwrap.indent(str(text), "    ") for text in (run.verdict, *_about_the_best(run)) if text]
    if out is not None:
        lines.append(f"Saved in {out}, a folder for each seed. Next:\n  {command_line(['report', str(out)], {})}")
    scores = [run.score for run in runs if run.score]
    columns = zip(*((score.returns, score.lengths, score.costs, score.successes) for score in scores), strict=True)
    arrays: list[Any] = [np.concatenate(column) for column in columns]
    pooled = score_data(Score(*arrays)) if scores else None
    listed = [{"seed": run.seed, "failure": run.failure, **of_run(run).data} for run in runs]
    data = {"steps": steps, "seconds": seconds, "steps_per_second": rate, "out": out, "eval": pooled, "runs": listed}
    return Report("\n".join(lines), data)


def standing(policy: Policy) -> list[str]:
    """A line on the cost limits, mode and verdict that a policy was saved with, if it has limits."""
    if not policy.cost_limits:
        return []
    limits = ", ".join(f"{limit:g}" for limit in policy.cost_limits)
    mode = "greedy" if policy.deterministic else "sampling"
    verdict = f"Its verdict: {policy.verdict['status']}." if policy.verdict else "It has had no verdict."
    return [f"It was trained under cost limits of {limits}, and saved as {mode}. {verdict}"]


def _about_the_best(run: Run) -> list[str]:
    best, score = run.best, run.score
    if best is None or best.steps == run.steps:
        return []
    where = f"that of step {best.steps:,}" + (f", in {run.out / BEST}" if run.out else "")
    if run.verdict and run.verdict.status != "met":
        return [f"An earlier policy has met the limits, with a return of {best.mean_return or 0:.6g}: {where}."]
    if best.mean_return is None or score is None:
        return [f"The last policy did clearly worse in training than {where}."]
    margin = 3 * score.returns.std() / np.sqrt(score.episodes) + 0.05 * abs(score.mean_return)
    if best.mean_return - score.mean_return > margin:
        return [f"The last policy is clearly worse than the best, which scored {best.mean_return:.6g}: {where}."]
    return []


def score_text(score: Score) -> str:
    if score.unit == "question":
        return f"The walker's MRR is {score.mean_return:.3f} on {score.episodes:,} dev facts."
    facts = [f"Return {score.mean_return:.6g} ± {score.returns.std():.3g}"]
    if score.mean_costs.size:
        facts.append(f"cost {', '.join(f'{cost:.4g}' for cost in score.mean_costs)}")
    if score.success_rate is not None:
        facts.append(f"success {score.success_rate:.0%}")
    facts += [f"{agent} {returns.mean():.4g}" for agent, returns in score.agent_returns.items()]
    if score.episode_returns is not None and score.episode_returns.shape[1] > 1:
        means = [f"{mean:.4g}" for mean in score.episode_returns.mean(axis=0)]
        facts.append(f"by episode {', '.join(means if len(means) <= 10 else [*means[:5], '...', *means[-5:]])}")
    episodes = counted(score.episodes, score.unit) + (", after adapting" if score.unit == "task" else "")
    return f"{'; '.join(facts)} over {episodes} (mean length {score.lengths.mean():,.1f})."


def score_data(score: Score) -> dict[str, Any]:
    by_agent = {str(agent): returns.mean() for agent, returns in score.agent_returns.items()}
    by_episode = {} if score.episode_returns is None else {"episode_returns": score.episode_returns.mean(axis=0)}
    return score.to_json() | {"returns": score.returns} | ({"agent_returns": by_agent} if by_agent else by_episode)


def _next_commands(out: Path, steps: int, model: AbstractModel) -> list[str]:
    saved = SavedRun.from_checkpoint(out)
    longer = ["--steps", str(2 * steps)]
    if has_schedule(saved.record):
        longer += ["--horizon", str(2 * steps)]
    few_shot = saved.record["env_kwargs"].get("few_shot")
    scoring = {
        "meta": ["adapt", str(out)],
        "graph": ["graph", "adapt", str(out)] if few_shot else ["graph", "ask", str(out), "HEAD", "RELATION"],
    }.get(model.family, ["eval", str(out), *(["--episodes", "100"] if saved.scene().env else ["--data", "LOG.csv"])])
    return [
        command_line(scoring, {**saved.scene().needed, **model.architecture.own_networks}),
        command_line(["resume", str(out), *longer], needed_again(saved.record, saved.not_recorded)),
    ]
