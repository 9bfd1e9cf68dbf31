"""Work that claims share is done once in a run, and again in the next."""

from circuitclaims import at_least, claim, evaluate
from circuitclaims.model_zoo.reuse import reused


def test_a_result_is_reused_for_the_same_weights_within_one_run_alone(tiny):
    calls = []

    @reused
    def size(model):
        calls.append(model.seed)
        return {"size": float(model.weights["embed.W_E"].abs().sum())}

    @claim("t.first", on=tiny, expect=at_least(0))
    def first(model):
        return size(model).pop("size")

    @claim("t.second", on=tiny, expect=at_least(0))
    def second(model):
        before = size(model)["size"]
        model.weights["embed.W_E"] *= 2
        return size(model)["size"] / before

    results = evaluate([first, second], seeds=[7])
    assert results.claims[1].seeds[0].values == {"value": 2}
    # Trained and untrained, each as it is and doubled.
    assert len(calls) == 4
    evaluate([first, second], seeds=[7])
    assert len(calls) == 8
