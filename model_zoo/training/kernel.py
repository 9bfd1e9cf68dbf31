"""A training step of a one-layer, attention-only model, written out for Numba to compile.

This is plain Python, so that it is in every key whether or not Numba is installed. It is one file
and takes its constants as arguments, because Numba's cache notices changes to one file alone.

`d_x` is the gradient with respect to `x`. A loop that sums never also stores: the compiler could
then choose its order of summing by where the arrays lie in memory.
"""

from typing import Any, NamedTuple

import numpy as np

# Not `NDArray[Any]`, which would give each version of Python another key.
Array = np.ndarray


class Views(NamedTuple):
    """Views of one row of a `Stack`. A gain or bias that the norm lacks is empty."""

    W_E: Array  # [d_model, token]
    W_pos: Array  # [d_model, position]
    W_U: Array  # [token, d_model]
    W_Q: Array  # [head, d_head, d_model], as are the next three
    W_K: Array
    W_V: Array
    W_O: Array
    b_Q: Array  # [head, d_head], as is b_V
    b_V: Array
    b_O: Array
    b_U: Array
    first_gain: Array
    first_bias: Array
    final_gain: Array
    final_bias: Array


class NormOptions(NamedTuple):
    divides: bool
    centres: bool
    epsilon: float


class Pair(NamedTuple):
    """Two matrices in a row, such as W_V and W_O, as `pair` has applied them."""

    first: Array
    bias: Array
    second: Array
    is_folded: bool
    between: Array
    """What the first gave or, if they were folded, their product."""


def losses_and_gradients(
    rows: Array,
    d_rows: Array,
    losses: Array,
    tokens: Array,
    answers: Array,
    spans: Array,
    heads: int,
    d_model: int,
    norm: NormOptions,
) -> None:
    """Fill `losses` and `d_rows`. `spans` says where each weight lies in a row."""
    for seed in range(len(rows)):
        d_rows[seed].fill(0)
        w = unpack(rows[seed], spans, heads, d_model)
        d_w = unpack(d_rows[seed], spans, heads, d_model)
        losses[seed] = one_seed(w, d_w, tokens[seed], answers[seed, :, 0], norm)


def adam(
    weights: Array,
    gradient: Array,
    moments: Array,
    step: int,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    decay: float,
    is_decoupled: bool,
) -> None:
    """One step of torch's Adam on flat arrays, or of AdamW if the decay is decoupled."""
    real, mean, square = weights.dtype.type, moments[0], moments[1]
    step_size, correction = real(lr / (1 - beta1**step)), real((1 - beta2**step) ** -0.5)
    kept = real(1 - lr * decay if is_decoupled else 1)
    penalty = real(0 if is_decoupled else decay)
    for i in range(len(weights)):
        slope = gradient[i] + penalty * weights[i]
        mean[i] = real(beta1) * mean[i] + real(1 - beta1) * slope
        square[i] = real(beta2) * square[i] + real(1 - beta2) * slope * slope
        spread = np.sqrt(square[i]) * correction + real(epsilon)
        weights[i] = kept * weights[i] - step_size * mean[i] / spread


def one_seed(w: Views, d_w: Views, tokens: Array, answers: Array, norm: NormOptions) -> Any:
    """One seed's loss, with its gradient in `d_w`. No key or value is ever formed.

    b_K adds the same score to every key, which the softmax removes, so its gradient is zero.
    """
    heads, d_head, d_model = w.W_Q.shape
    real, examples = w.W_Q.dtype, len(tokens)
    scale = real.type(d_head**-0.5)
    places, token_of, position_of, askers = distinct_inputs(tokens, len(w.b_U))
    last, each_input, each_example = places[-1], np.arange(len(token_of)), np.arange(examples)

    embedded = embed(transposed(w.W_E), token_of, transposed(w.W_pos), position_of)
    x, unit, inverses = normalise(embedded, w.first_gain, w.first_bias, norm)
    residual = np.zeros((examples, d_model), real)
    add_rows(residual, each_example, embedded, last)
    kept = []
    for head in range(heads):
        sought, qk = pair(x[:askers], w.W_Q[head], w.b_Q[head], w.W_K[head])
        pattern = softmax(products(sought, last, x, places), scale)
        mixed = mix(pattern, x, places)
        written, ov = pair(mixed, w.W_V[head], w.b_V[head], w.W_O[head])
        add(residual, written)
        kept.append((sought, qk, pattern, mixed, ov))
    final, final_unit, final_inverses = normalise(
        plus_bias(residual, w.b_O), w.final_gain, w.final_bias, norm
    )
    loss, d_logits = cross_entropy(times(w.W_U, final.T), w.b_U, d_w.b_U, answers)

    np.dot(d_logits, final, d_w.W_U)
    d_residual = times(d_logits.T, w.W_U)
    through_norm(
        d_residual, final_unit, final_inverses, w.final_gain, d_w.final_gain, d_w.final_bias, norm
    )
    add_column_sums(d_w.b_O, d_residual)
    d_x = np.zeros(x.shape, real)
    for head in range(heads):
        sought, qk, pattern, mixed, ov = kept[head]
        d_mixed = through_pair(d_residual, mixed, ov, d_w.W_V[head], d_w.b_V[head], d_w.W_O[head])
        d_scores = through_softmax(products(d_mixed, each_example, x, places), pattern, scale)
        d_sought = through_attention(d_x, d_mixed, d_scores, x, sought, pattern, places)
        d_askers = through_pair(
            d_sought, x[:askers], qk, d_w.W_Q[head], d_w.b_Q[head], d_w.W_K[head]
        )
        add(d_x[:askers], d_askers)
    through_norm(d_x, unit, inverses, w.first_gain, d_w.first_gain, d_w.first_bias, norm)
    add_rows(d_x, last, d_residual, each_example)
    for d_table, index in ((d_w.W_E, token_of), (d_w.W_pos, position_of)):
        by_row = np.zeros((d_table.shape[1], d_model), real)
        add_rows(by_row, index, d_x, each_input)
        add(d_table, transposed(by_row))
    return loss


def unpack(row: Array, spans: Array, heads: int, d_model: int) -> Views:
    def part(place: int) -> Array:
        return row[spans[place, 0] : spans[place, 1]]

    return Views(
        part(0).reshape(d_model, -1),
        part(1).reshape(d_model, -1),
        part(2).reshape(-1, d_model),
        part(3).reshape(heads, -1, d_model),
        part(4).reshape(heads, -1, d_model),
        part(5).reshape(heads, -1, d_model),
        part(6).reshape(heads, -1, d_model),
        part(7).reshape(heads, -1),
        part(8).reshape(heads, -1),
        part(9),
        part(10),
        part(11),
        part(12),
        part(13),
        part(14),
    )


def embed(by_token: Array, token_of: Array, by_position: Array, position_of: Array) -> Array:
    embedded = np.empty((len(token_of), by_token.shape[1]), by_token.dtype)
    for row in range(len(embedded)):
        token, position = token_of[row], position_of[row]
        for d in range(embedded.shape[1]):
            embedded[row, d] = by_token[token, d] + by_position[position, d]
    return embedded


def pair(x: Array, first: Array, bias: Array, second: Array) -> tuple[Array, Pair]:
    """(x firstᵀ + bias) second. The two matrices are multiplied first, if that is less work."""
    rows, (d_head, d_model) = len(x), first.shape
    is_folded = (rows + d_head) * d_model < 2 * rows * d_head
    if is_folded:
        between = times(first.T, second)
        output = plus_bias(times(x, between), times(bias.reshape(1, -1), second)[0])
    else:
        between = plus_bias(times(x, first.T), bias)
        output = times(between, second)
    return output, Pair(first, bias, second, is_folded, between)


def through_pair(
    d_output: Array, x: Array, applied: Pair, d_first: Array, d_bias: Array, d_second: Array
) -> Array:
    """Fill in the gradients of a pair's weights, and return that of its input."""
    first, bias, second, is_folded, between = applied
    if not is_folded:
        np.dot(between.T, d_output, d_second)
        d_between = times(d_output, second.T)
        add_column_sums(d_bias, d_between)
        np.dot(d_between.T, x, d_first)
        return times(d_between, first)
    d_product = times(x.T, d_output)
    np.dot(second, d_product.T, d_first)
    np.dot(first, d_product, d_second)
    d_shift = np.zeros(d_output.shape[1], x.dtype)
    add_column_sums(d_shift, d_output)
    for row in range(len(bias)):
        total = x.dtype.type(0)
        for d in range(len(d_shift)):
            total += second[row, d] * d_shift[d]
        d_bias[row] = total
        for d in range(len(d_shift)):
            d_second[row, d] += bias[row] * d_shift[d]
    return times(d_output, between.T)


def distinct_inputs(tokens: Array, d_vocab: int) -> tuple[Array, Array, Array, int]:
    """The batch's pairs of a token and a position, each once, with the last position's first.

    Returns each occurrence's place among them [position, example], their tokens, their positions,
    and how many are at the last position.
    """
    examples, length = tokens.shape
    places = np.empty((length, examples), np.int64)
    token_of, position_of = np.empty(tokens.size, np.int64), np.empty(tokens.size, np.int64)
    latest = np.empty(d_vocab, np.int64)
    latest[:] = -1
    count = askers = 0
    for position in range(length - 1, -1, -1):
        first = count
        for example in range(examples):
            token = tokens[example, position]
            if not 0 <= token < d_vocab:
                raise IndexError("a token is outside the vocabulary")
            # Without a branch, which the processor would often guess wrongly.
            is_new = latest[token] < first
            token_of[count], position_of[count] = token, position
            latest[token] = places[position, example] = max(latest[token], count * is_new)
            count += is_new
        askers = askers or count
    return places, token_of[:count], position_of[:count], askers


def products(left: Array, left_rows: Array, x: Array, places: Array) -> Array:
    """Each example's row of `left`, times its input at each position: [position, example]."""
    found = np.empty(places.shape, x.dtype)
    for position in range(places.shape[0]):
        for example in range(places.shape[1]):
            row, place, total = left_rows[example], places[position, example], x.dtype.type(0)
            for d in range(x.shape[1]):
                total += left[row, d] * x[place, d]
            found[position, example] = total
    return found


def mix(pattern: Array, x: Array, places: Array) -> Array:
    mixed = np.zeros((places.shape[1], x.shape[1]), x.dtype)
    for position in range(places.shape[0]):
        for example in range(places.shape[1]):
            place, share = places[position, example], pattern[position, example]
            for d in range(x.shape[1]):
                mixed[example, d] += share * x[place, d]
    return mixed


def through_attention(
    d_x: Array,
    d_mixed: Array,
    d_scores: Array,
    x: Array,
    sought: Array,
    pattern: Array,
    places: Array,
) -> Array:
    """Add to `d_x` what each input does as a key and as a value, and return `d_sought`."""
    d_sought = np.zeros(sought.shape, x.dtype)
    for position in range(places.shape[0]):
        for example in range(places.shape[1]):
            place, asker = places[position, example], places[-1, example]
            share, d_score = pattern[position, example], d_scores[position, example]
            for d in range(x.shape[1]):
                d_x[place, d] += share * d_mixed[example, d] + d_score * sought[asker, d]
            for d in range(x.shape[1]):
                d_sought[asker, d] += d_score * x[place, d]
    return d_sought


def softmax(scores: Array, scale: Any) -> Array:
    totals = exponentiate(scores, scale)[1]
    for row in range(len(scores)):
        for example in range(len(totals)):
            scores[row, example] /= totals[example]
    return scores


def through_softmax(d_pattern: Array, pattern: Array, scale: Any) -> Array:
    means = np.zeros(pattern.shape[1], pattern.dtype)
    for row in range(len(pattern)):
        for example in range(len(means)):
            means[example] += pattern[row, example] * d_pattern[row, example]
    for row in range(len(pattern)):
        for example in range(len(means)):
            centred = d_pattern[row, example] - means[example]
            d_pattern[row, example] = scale * pattern[row, example] * centred
    return d_pattern


def cross_entropy(logits: Array, bias: Array, d_bias: Array, answers: Array) -> tuple[Any, Array]:
    """The loss from logits [token, example] without their bias. Their gradient replaces them."""
    real, examples = logits.dtype.type, len(answers)
    for token in range(len(bias)):
        shift = bias[token]
        for example in range(examples):
            logits[token, example] += shift
    right = np.empty(examples, logits.dtype)
    for example in range(examples):
        if not 0 <= answers[example] < len(bias):
            raise IndexError("an answer is outside the vocabulary")
        right[example] = logits[answers[example], example]
    largest, totals = exponentiate(logits, real(1))
    loss = 0.0
    for example in range(examples):
        loss += largest[example] - right[example] + np.log(totals[example])
    for example in range(examples):
        logits[answers[example], example] -= totals[example]
        totals[example] = real(1) / (totals[example] * real(examples))
    for token in range(len(bias)):
        for example in range(examples):
            logits[token, example] *= totals[example]
    for token in range(len(bias)):
        total = real(0)
        for example in range(examples):
            total += logits[token, example]
        d_bias[token] = total
    return loss / examples, logits


def exponentiate(scores: Array, scale: Any) -> tuple[Array, Array]:
    """exp(scale × (score − its column's largest)), in place. Returns the largest and the sums."""
    largest, totals = (
        np.empty(scores.shape[1], scores.dtype),
        np.zeros(scores.shape[1], scores.dtype),
    )
    largest[:] = -np.inf
    for row in range(len(scores)):
        for example in range(len(totals)):
            score, most = scores[row, example], largest[example]
            largest[example] = score if score > most else most
    for row in range(len(scores)):
        for example in range(len(totals)):
            power = exp(scale * (scores[row, example] - largest[example]))
            scores[row, example] = power
            totals[example] += power
    return largest, totals


def exp(x: Any) -> Any:
    """exp(x) for x ≤ 0. NumPy's does not vectorise, so float32 gets 2ᵏ times a Taylor series."""
    if isinstance(x, np.float64):
        return np.exp(x)
    f = np.float32
    k = np.rint((x if x > f(-88) else f(-88)) * f(1.442695))
    # ln 2 in two parts, the first so short that its product with k is exact.
    r = (f(-88) if x < f(-88) else x) - k * f(0.693359375) + k * f(2.12194440e-4)
    series = f(1 / 120) + r * (f(1 / 720) + r * f(1 / 5040))
    series = f(1) + r * (f(1) + r * (f(1 / 2) + r * (f(1 / 6) + r * (f(1 / 24) + r * series))))
    return series * np.int32((np.int32(k) + 127) << 23).view(np.float32)


def normalise(x: Array, gain: Array, bias: Array, norm: NormOptions) -> tuple[Array, Array, Array]:
    """The norm's output, the same before the gain and bias, and one over each row's divisor."""
    real, inverses = x.dtype.type, np.empty(len(x), x.dtype)
    if not norm.divides:
        return x, x, inverses
    unit, per_width = np.empty(x.shape, x.dtype), real(1 / x.shape[1])
    means = np.zeros(len(x), x.dtype)
    for row in range(len(x) if norm.centres else 0):
        total = real(0)
        for d in range(x.shape[1]):
            total += x[row, d]
        means[row] = total * per_width
    for row in range(len(x)):
        total, mean = real(0), means[row]
        for d in range(x.shape[1]):
            total += (x[row, d] - mean) * (x[row, d] - mean)
        inverses[row] = total
    for row in range(len(x)):
        inverses[row] = real(1) / np.sqrt(inverses[row] * per_width + real(norm.epsilon))
    for row in range(len(x)):
        mean, inverse = means[row], inverses[row]
        for d in range(x.shape[1]):
            unit[row, d] = (x[row, d] - mean) * inverse
    output = np.empty(x.shape, x.dtype) if len(gain) else unit
    for row in range(len(x)):
        for d in range(len(gain)):
            output[row, d] = unit[row, d] * gain[d]
    return plus_bias(output, bias), unit, inverses


def through_norm(
    d_x: Array,
    unit: Array,
    inverses: Array,
    gain: Array,
    d_gain: Array,
    d_bias: Array,
    norm: NormOptions,
) -> None:
    """Turn the gradient at a norm's output into that at its input, in place."""
    if not norm.divides:
        return
    real, per_width = d_x.dtype.type, d_x.dtype.type(1 / d_x.shape[1])
    add_column_sums(d_bias, d_x)
    for row in range(len(d_x)):
        for d in range(len(gain)):
            d_gain[d] += d_x[row, d] * unit[row, d]
            d_x[row, d] *= gain[d]
    for row in range(len(d_x)):
        total = along = real(0)
        for d in range(d_x.shape[1]):
            total += d_x[row, d]
            along += d_x[row, d] * unit[row, d]
        mean, along = total * per_width if norm.centres else real(0), along * per_width
        inverse = inverses[row]
        for d in range(d_x.shape[1]):
            d_x[row, d] = (d_x[row, d] - mean - along * unit[row, d]) * inverse


def plus_bias(x: Array, bias: Array) -> Array:
    for row in range(len(x)):
        for d in range(len(bias)):
            x[row, d] += bias[d]
    return x


def add_column_sums(sums: Array, x: Array) -> None:
    for row in range(len(x)):
        for d in range(len(sums)):
            sums[d] += x[row, d]


def add_rows(target: Array, target_rows: Array, source: Array, source_rows: Array) -> None:
    for i in range(len(target_rows)):
        to, origin = target_rows[i], source_rows[i]
        for d in range(target.shape[1]):
            target[to, d] += source[origin, d]


def times(left: Array, right: Array) -> Array:
    """The matrix product."""
    return np.dot(left, right, np.empty((len(left), right.shape[1]), left.dtype))


def add(target: Array, source: Array) -> None:
    for row in range(len(target)):
        for d in range(target.shape[1]):
            target[row, d] += source[row, d]


def transposed(x: Array) -> Array:
    turned = np.empty((x.shape[1], x.shape[0]), x.dtype)
    for row in range(x.shape[0]):
        for column in range(x.shape[1]):
            turned[column, row] = x[row, column]
    return turned
