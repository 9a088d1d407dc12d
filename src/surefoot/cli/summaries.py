"""Summaries of runs and scores, with the commands that come next."""

from pathlib import Path
from typing import Any

import numpy as np

from surefoot.cli import again
from surefoot.cli.output import Report
from surefoot.cli.saved_run import SavedRun
from surefoot.experience.score import Score
from surefoot.networks.graph_model import GraphModel
from surefoot.networks.meta_model import MetaModel
from surefoot.runs.many import Many
from surefoot.runs.trainer import Run


def of_run(run: Run) -> Report:
    rate = f" ({run.steps_per_second:,.0f} steps/s once compiled)" if run.steps_per_second else ""
    lines = [f"Trained for {run.steps:,} steps in {run.seconds:,.1f} s{rate}."]
    if run.verdict:
        lines.append(str(run.verdict))
    elif run.score:
        lines.append(score_text(run.score))
    if run.out:
        commands = _next_commands(run.out, run.steps, run.policy.model)
        lines += [f"Saved in {run.out}. Next:", *(f"  {command}" for command in commands)]
    data = {"steps": run.steps, "seconds": run.seconds, "steps_per_second": run.steps_per_second, "out": run.out}
    verdict = {"verdict": run.verdict.to_json()} if run.verdict else {}
    return Report("\n".join(lines), data | {"eval": run.score and score_data(run.score)} | verdict)


def of_many(many: Many, out: object) -> Report:
    runs, each = many.runs, [of_run(run).data for run in many.runs]
    steps, seconds = sum(run.steps for run in runs), many.seconds
    rate = many.at_once * float(np.mean([run.steps_per_second for run in runs]))
    lines = [
        f"Trained {len(runs)} seed{'s' * (len(runs) > 1)} for {steps:,} steps ({rate:,.0f} steps/s once compiled)."
    ]
    for run in runs:
        ending = run.failure or (run.score and score_text(run.score)) or f"{run.steps:,} steps."
        limits = f" Cost limits: {run.verdict.status}." if run.verdict else ""
        lines.append(f"  Seed {run.seed}{' failed' * bool(run.failure)}: {ending}{limits}")
    if out is not None:
        lines.append(f"Saved in {out}, a folder for each seed. Next:\n  {again.completed(['report', str(out)], {})}")
    scores = [run.score for run in runs if run.score]
    columns = zip(*((score.returns, score.lengths, score.costs, score.successes) for score in scores), strict=True)
    arrays: list[Any] = [np.concatenate(column) for column in columns]
    pooled = score_data(Score(*arrays)) if scores else None
    listed = [{"seed": run.seed, "failure": run.failure, **data} for run, data in zip(runs, each, strict=True)]
    data = {"steps": steps, "seconds": seconds, "steps_per_second": rate, "out": out, "eval": pooled, "runs": listed}
    return Report("\n".join(lines), data)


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
    episodes = (
        f"{score.episodes:,} {score.unit}{'s' * (score.episodes != 1)}{', after adapting' * (score.unit == 'task')}"
    )
    return f"{'; '.join(facts)} over {episodes} (mean length {score.lengths.mean():,.1f})."


def score_data(score: Score) -> dict[str, Any]:
    by_agent = {str(agent): returns.mean() for agent, returns in score.agent_returns.items()}
    by_episode = {} if score.episode_returns is None else {"episode_returns": score.episode_returns.mean(axis=0)}
    return score.to_json() | {"returns": score.returns} | ({"agent_returns": by_agent} if by_agent else by_episode)


def _next_commands(out: Path, steps: int, model: object) -> list[str]:
    saved = SavedRun.from_checkpoint(out)
    encoder = {"encoder": saved.record["encoder"]} if saved.record.get("encoder") else {}
    longer = ["--steps", str(2 * steps)]
    if saved.record.get("schedule", "constant") != "constant":
        longer += ["--horizon", str(2 * steps)]
    scoring = ["adapt", str(out)] if isinstance(model, MetaModel) else ["eval", str(out), "--episodes", "100"]
    if isinstance(model, GraphModel):
        scoring = (
            ["graph", "adapt", str(out)] if model.few_shot.any() else ["graph", "ask", str(out), "HEAD", "RELATION"]
        )
    return [
        again.completed(scoring, saved.scene().needed() | encoder),
        again.completed(["resume", str(out), *longer], saved.needed_to_resume()),
    ]
