"""A study with known answers. A model's bias is a clock, which runs at `rate` from step 0.

So it fits at step 10 / rate, and generalises at 50 / rate. The seed `stuck` never generalises.
"""

import textwrap

import torch

SOURCES = """
def build():
    return torch.nn.Linear(4, 1).double()

def train(model, seed, snapshot, rate, steps, stuck):
    for step in range(1, steps + 1):
        model.bias.data.fill_(min(step * rate, 20 if seed == stuck else 1e9))
        snapshot(step)

CLOCK = CustomRecipe("clock", build, train, settings={"rate": 1.0, "steps": 100, "stuck": -1})
RUNS = Released("mine", "runs/seed{seed}/step_{step}.pt", build=build)

def fit(model):
    return min(1, model.bias.item() / 10)

def skill(model):
    return min(1, model.bias.item() / 50)

def delay(history):
    fits = history.curve("train accuracy", fit).first(at_least(1))
    return history.curve("test accuracy", skill).first(at_least(1)) / fits
"""


def write(project, claims):
    project.write(SOURCES + textwrap.dedent(claims))


def save_runs(folder, seeds=(0, 1, 2, 10), steps=range(10, 101, 10), name="seed{}/step_{}.pt"):
    """The files that a user's own training of the clock would leave."""
    for seed in seeds:
        torch.manual_seed(seed)
        model = torch.nn.Linear(4, 1).double()
        for step in steps:
            model.bias.data.fill_(step)
            (path := folder / name.format(seed, step)).parent.mkdir(parents=True, exist_ok=True)
            torch.save(model.state_dict(), path)


def values(claim, name="value"):
    """A value in each run of a claim in results.json, by the run's label."""
    return {run["label"]: run["values"][name] for run in claim["seeds"]}
