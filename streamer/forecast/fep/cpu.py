"""`network.py` as compiled loops, for a CPU: two calls a batch, where torch takes two hundred."""

from typing import Any, NamedTuple

import numpy as np

from streamer.attention import simd
from streamer.attention.cpu import attend, write
from streamer.attention.dense import add, add_row, dense, layer_norm, relu, silu, softmax
from streamer.attention.match import HEADS, NO_EVIDENCE, Keys, Points, ScoreWeights, match
from streamer.attention.simd import LANES, load, spread, store
from streamer.compiled import compiled, inlined
from streamer.forecast.fep.banks import DISTANCES, KEY_WIDTH, STATISTICS
from streamer.forecast.fep.config import BLURS, NEXT_SOURCES, NEXT_VIEWS, WAIT_SOURCES, WAIT_VIEWS
from streamer.forecast.fep.features import PERIODS
from streamer.forecast.fep.queries import SHORTLIST, SITUATION
from streamer.forecast.waits import BINS

_EVENTS_AT_ONCE, _QUERIES_AT_ONCE = 64, 32  # so that their working memory stays in the nearest caches


class EncoderLayers(NamedTuple):
    """As `packed` gives them. Those of the blocks are stacked."""

    scales: Any
    turns: Any  # from the features to the angle of each sine, and then of each cosine as a sine
    embed: Any
    norms: Any  # before each block's attention and feed-forward, and the final one
    query: Any
    key_value: Any
    merge: Any
    expand: Any
    contract: Any
    key: Any


class DecoderLayers(NamedTuple):
    survey: Any
    distance_survey: Any
    distance_role: Any
    distance_emphasis: Any
    intent: Any
    emphasis: Any
    query: Any
    findings: Any
    activity_plan: Any
    read: Any
    judge: Any
    verdict: Any
    wait_plan: Any
    blurs: Any
    middle_blur: Any


@compiled
def encode(
    net: EncoderLayers, identities: Any, activity: Any, values: Any, pool: Any, notes: Any, placement: Any
) -> Any:
    """For each asked event its state, and then the key of the event before it.

    The last block is run only for the events that give one of these. The others' keys are noted as NaN.
    """
    _, slots, new, first, asked = placement
    heads, head_width, width = pool.shape[3], pool.shape[4], net.embed.shape[1]
    out, wanted, done = np.empty((len(asked), width + KEY_WIDTH), np.float32), np.zeros(len(new), np.bool_), 0
    for row in asked:
        wanted[row] = wanted[row - (row > 0 and first[row - 1] == first[row])] = True
    for start in range(0, len(new), _EVENTS_AT_ONCE):
        rows = np.arange(start, min(start + _EVENTS_AT_ONCE, len(new)))
        events = new[start : start + len(rows)]
        hidden = dense(_inputs(net, identities, activity, events, values[start:]), net.embed)
        for layer in range(len(net.merge)):
            normed = layer_norm(hidden, net.norms[2 * layer])
            stored = dense(normed, net.key_value[layer])
            write(pool[layer], slots, events, stored)
            if layer + 1 == len(net.merge):
                kept = 0
                for i, row in enumerate(rows):
                    notes[slots[new[row]], 0] = np.nan
                    if wanted[row]:
                        for at in range(0, width, LANES):
                            store(hidden, kept * width + at, load(hidden, i * width + at))
                            store(normed, kept * width + at, load(normed, i * width + at))
                        rows[kept], kept = row, kept + 1
                rows, hidden, normed = rows[:kept], hidden[:kept], normed[:kept]
            query = dense(normed, net.query[layer]).reshape(len(rows), 1, heads, head_width)
            attended = attend(pool[layer], slots, new, first, False, rows, query)
            add(hidden, dense(attended.reshape(len(rows), width), net.merge[layer]))
            expanded = dense(layer_norm(hidden, net.norms[2 * layer + 1]), net.expand[layer])
            relu(expanded)
            add(hidden, dense(expanded, net.contract[layer]))
        hidden = layer_norm(hidden, net.norms[-1])
        keys = dense(hidden, net.key)
        for i, row in enumerate(rows):
            scale = 2 / max(np.sqrt(simd.total(load(keys, i * LANES) * load(keys, i * LANES))), 1e-12)
            for axis in range(KEY_WIDTH):
                notes[slots[new[row]], axis] = keys[i, axis] * scale
            if done < len(asked) and asked[done] == row:
                for at in range(0, width, LANES):
                    store(out, done * out.shape[1] + at, load(hidden, i * width + at))
                for axis in range(KEY_WIDTH):
                    out[done, width + axis] = notes[slots[max(new[row] - 1, first[row])], axis]
                done += 1
    return out


@compiled
def _inputs(net: EncoderLayers, identities: Any, activity: Any, events: Any, values: Any) -> Any:
    turns, scaled = dense(values[: len(events)], net.turns), identities.shape[1]
    inputs = np.empty((len(events), scaled + len(net.scales) + LANES), np.float32)
    for row, event in enumerate(events):
        for i in range(scaled):
            inputs[row, i] = identities[np.uint64(activity[event]), i]
        for i in range(len(net.scales)):
            inputs[row, np.uint64(scaled + i)] = values[row, i] * net.scales[i]
        store(inputs, (row + 1) * inputs.shape[1] - LANES, simd.sine(load(turns, row * LANES)))
    return inputs


@compiled
def decode(net: DecoderLayers, encoded: Any, queries: Any, points: Points, keys: Keys, table: Any) -> Any:
    """Probabilities of the next activity [queries, A] and of the wait's bin [queries, BINS]."""
    count, activities, width = len(encoded), queries.overall.shape[1], net.intent.shape[1]
    chances, histogram = np.empty((count, activities), np.float32), np.empty((count, BINS), np.float32)
    survey, earned = _weigh_banks(net, queries)
    by_bank, ends = np.empty(count, np.int64), np.zeros(len(survey) + 1, np.int64)
    for bank in queries.bank:
        ends[bank + 1] += 1
    for bank in range(len(survey)):
        ends[bank + 1] += ends[bank]
    for query, bank in enumerate(queries.bank):
        by_bank[ends[bank]], ends[bank] = query, ends[bank] + 1

    for start in range(0, count, _QUERIES_AT_ONCE):
        chosen = by_bank[start : start + _QUERIES_AT_ONCE]
        hidden = np.empty((len(chosen), width), np.float32)
        for row, query in enumerate(chosen):
            for at in range(0, width, LANES):
                store(hidden, row * width + at, load(encoded, query * encoded.shape[1] + at))
        state, penalties, vectors = _ask(net, hidden, queries.bank, chosen, survey, earned)
        labels = np.zeros((len(chosen), NEXT_SOURCES + 1, activities), np.float32)
        bins = np.zeros((len(chosen), WAIT_SOURCES, BINS), np.float32)
        evidence, low = np.zeros((len(chosen), 2, LANES), np.float32), 0
        while low < len(chosen):
            place = queries.bank[chosen[low]]
            bank, high = table[queries.activity[place]], min(ends[place] - start, len(chosen))
            if bank.size:
                part = labels[low:high], bins[low:high], evidence[low:high]
                weights = ScoreWeights(penalties[low:high], vectors[low:high], DISTANCES)
                match(chosen[low:high], points, weights, keys, bank.start, bank.size, PERIODS, *part)
            for row in range(low, low if bank.size else high):
                for head in range(HEADS):
                    evidence[row, 0, head] = NO_EVIDENCE
            low = high
        _add_sources(queries, chosen, labels, bins)
        state = dense(_findings(state, labels, bins, evidence), net.findings)
        silu(state)
        _next_activity(net, state, labels, queries, chosen, chances)
        _wait(net, state, bins, queries, chosen, histogram)
    return chances, histogram


@compiled
def _weigh_banks(net: DecoderLayers, queries: Any) -> tuple[Any, Any]:
    """What each bank adds to its queries' states, and to their emphasis on each distance."""
    banks = len(queries.activity)
    whole = np.empty((banks, DISTANCES * STATISTICS + SITUATION), np.float32)
    each = np.empty((banks * DISTANCES, STATISTICS + SITUATION), np.float32)
    for bank in range(banks):
        for i in range(SITUATION):
            whole[bank, DISTANCES * STATISTICS + i] = queries.situation[bank, i]
        for distance in range(DISTANCES):
            row = bank * DISTANCES + distance
            for i in range(STATISTICS):
                each[row, i] = whole[bank, distance * STATISTICS + i] = queries.relevance[bank, distance, i]
            for i in range(SITUATION):
                each[row, STATISTICS + i] = queries.situation[bank, i]
    roles = dense(each, net.distance_survey)
    for row in range(len(roles)):
        add_row(roles, row, net.distance_role, row % DISTANCES)
    silu(roles)
    by_head, earned = (
        dense(roles, net.distance_emphasis),
        np.zeros((banks, net.emphasis.shape[1]), np.float32),
    )
    for row in range(len(by_head)):
        for head in range(HEADS):
            earned[row // DISTANCES, head * DISTANCES + row % DISTANCES] = by_head[row, head]
    return dense(whole, net.survey), earned


@compiled
def _ask(
    net: DecoderLayers, hidden: Any, bank: Any, chosen: Any, survey: Any, earned: Any
) -> tuple[Any, Any, Any]:
    state = dense(hidden, net.intent)
    for row, query in enumerate(chosen):
        add_row(state, row, survey, bank[query])
    silu(state)
    emphasis, vectors = dense(state, net.emphasis), dense(state, net.query)
    for row, query in enumerate(chosen):
        add_row(emphasis, row, earned, bank[query])
    for at in range(0, emphasis.size, LANES):
        store(emphasis, at, spread(-12) * simd.sigmoid(load(emphasis, at) - spread(2.5)))
    return state, emphasis, vectors


@inlined
def _add_sources(queries: Any, chosen: Any, labels: Any, bins: Any) -> None:
    """After what the heads found, the other opinions that each answer mixes."""
    overall, width = queries.overall, labels.shape[2]
    for row, query in enumerate(chosen):
        bank = queries.bank[query]
        first, visits = (row * labels.shape[1] + NEXT_VIEWS) * width, spread(0)
        for at in range(0, width, LANES):
            store(labels, first - width + at, load(queries.linear_next, query * width + at))
            for source in range(2):
                store(
                    labels,
                    first + source * width + at,
                    load(queries.successors, (3 * bank + source) * width + at),
                )
                store(labels, first + (2 + source) * width + at, load(overall, source * width + at))
            store(labels, first + 5 * width + at, load(queries.successors, (3 * bank + 2) * width + at))
            has_followed = simd.smaller(load(overall, at) * spread(1e30), spread(1))
            visited = load(queries.visits, 2 * query * width + at) * has_followed
            store(labels, first + 4 * width + at, visited)
            visits = visits + visited
        for at in range(first + 4 * width, first + 5 * width, LANES):
            store(labels, at, load(labels, at) / spread(simd.total(visits) + 1))
        for at in range(0, BINS, LANES):
            sources = (row * WAIT_SOURCES + WAIT_VIEWS) * BINS + at
            store(bins, sources - BINS, load(queries.linear_waits, query * BINS + at))
            store(bins, sources, load(queries.bank_waits, 2 * bank * BINS + at))
            store(bins, sources + BINS, load(queries.overall_waits, at))
            store(bins, sources + 4 * BINS, load(queries.bank_waits, (2 * bank + 1) * BINS + at))
        for own in range(2):
            if queries.own_waits[query, own] >= 0:
                bins[row, WAIT_VIEWS + 2 + own, queries.own_waits[query, own]] = 1


@compiled
def _findings(state: Any, labels: Any, bins: Any, evidence: Any) -> Any:
    width = state.shape[1]
    found, squares = np.empty((len(state), width + 3 * LANES), np.float32), np.ones(LANES, np.float32)
    for row in range(len(state)):
        first = row * found.shape[1]
        for at in range(0, width, LANES):
            store(found, first + at, load(state, row * width + at))
        # Each vector overwrites the unused lanes of the one before.
        total, effective = load(evidence, 2 * row * LANES), load(evidence, (2 * row + 1) * LANES)
        store(found, first + width, spread(4) * simd.sigmoid(total * spread(0.25)) - spread(2))
        store(found, first + width + HEADS, simd.smaller(effective, spread(7)) * spread(1 / 3))
        for view in range(NEXT_VIEWS):
            found[row, width + 2 * HEADS + view] = _purity(labels, row, view)
        for view in range(WAIT_VIEWS):
            squares[view] = _purity(bins, row, view)
        logs = simd.log(load(squares, 0) + spread(1e-2))
        store(found, first + width + 2 * HEADS + NEXT_VIEWS, logs * spread(0.5))
    return found


@inlined
def _purity(shares: Any, row: int, view: int) -> Any:
    squares, start = spread(0), (row * shares.shape[1] + view) * shares.shape[2]
    for at in range(start, start + shares.shape[2], LANES):
        squares = squares + load(shares, at) * load(shares, at)
    return simd.total(squares)


@compiled
def _next_activity(net: DecoderLayers, state: Any, sources: Any, queries: Any, chosen: Any, out: Any) -> None:
    plan, activities, judge_width = dense(state, net.activity_plan), sources.shape[2], len(net.judge) - 1
    gate, clues = np.zeros(3 * LANES, np.float32), np.ones((len(chosen) * SHORTLIST, 2 * LANES), np.float32)
    for row, query in enumerate(chosen):
        softmax(plan, row * plan.shape[1], NEXT_SOURCES, gate)
        for at in range(0, activities, LANES):
            mixed, first = (
                spread(1e-5) * load(queries.overall, at),
                row * (NEXT_SOURCES + 1) * activities + at,
            )
            for source in range(NEXT_SOURCES):
                mixed = mixed + spread(gate[source]) * load(sources, first + source * activities)
            store(sources, first + NEXT_SOURCES * activities, mixed)
        for place in range(SHORTLIST):
            code, own = queries.shortlist[queries.bank[query], place], row * SHORTLIST + place
            count, nearness = queries.visits[query, 0, code], queries.visits[query, 1, code]
            for source in range(NEXT_SOURCES + 1):
                clues[own, source] = sources[row, source, code] + np.float32(1e-4)
            clues[own, LANES - 2], clues[own, LANES - 1] = count + 1, queries.overall[2, code]
    for own in range(len(clues)):
        store(clues, own * 2 * LANES, simd.log(load(clues, own * 2 * LANES)) * spread(1 / 4) + spread(1))
    for row, query in enumerate(chosen):
        for place in range(SHORTLIST):
            code, own = queries.shortlist[queries.bank[query], place], row * SHORTLIST + place
            seen, nearness = min(queries.visits[query, 0, code], 1), queries.visits[query, 1, code]
            log_count, repeats = (clues[own, LANES - 2] - 1) * 4, (clues[own, LANES - 1] - 1) * (4 / 3)
            for view in range(NEXT_VIEWS):
                clues[own, NEXT_SOURCES + 1 + view] = sources[row, view, code]
            at = NEXT_SOURCES + 1 + NEXT_VIEWS
            clues[own, at], clues[own, at + 1], clues[own, at + 2] = seen, log_count, nearness
            clues[own, at + 3], clues[own, at + 4], clues[own, at + 5] = (
                nearness == 1,
                repeats,
                seen * repeats,
            )
            clues[own, at + 6] = code == queries.echo[query]
    judged = dense(clues, net.read)
    for own in range(len(judged)):
        for i in range(0, judged.shape[1], LANES):
            at, leaning = own * judged.shape[1] + i, own // SHORTLIST * plan.shape[1] + NEXT_SOURCES + i
            store(judged, at, simd.larger(load(judged, at) + load(plan, leaning), spread(0)))
    judged = dense(judged, net.judge)
    relu(judged)
    verdicts = dense(judged, net.verdict)
    for row, query in enumerate(chosen):
        for place in range(SHORTLIST):
            correction = verdicts[row * SHORTLIST + place, 0] - plan[row, NEXT_SOURCES + judge_width]
            code = queries.shortlist[queries.bank[query], place]
            sources[row, NEXT_SOURCES, code] *= np.exp(min(max(correction, np.float32(-15)), np.float32(15)))
        total, first = spread(0), (row * (NEXT_SOURCES + 1) + NEXT_SOURCES) * activities
        for at in range(0, activities, LANES):
            total = total + load(sources, first + at)
        for at in range(0, activities, LANES):
            store(out, query * activities + at, load(sources, first + at) / spread(simd.total(total)))


@compiled
def _wait(net: DecoderLayers, state: Any, sources: Any, queries: Any, chosen: Any, out: Any) -> None:
    plan, gate, gates = (
        dense(state, net.wait_plan),
        np.zeros(BINS + 2 * LANES, np.float32),
        BLURS * WAIT_SOURCES,
    )
    by_blur = np.empty((len(chosen), BLURS * BINS), np.float32)
    views = np.empty((len(chosen) * (WAIT_VIEWS + 1), BINS), np.float32)
    for row in range(len(chosen)):
        softmax(plan, row * plan.shape[1], gates, gate)
        for at in range(0, BLURS * BINS, LANES):
            mixed, first = spread(0), row * WAIT_SOURCES * BINS + at % BINS
            for source in range(WAIT_SOURCES):
                mixed = mixed + spread(gate[at // BINS * WAIT_SOURCES + source]) * load(
                    sources, first + source * BINS
                )
            store(by_blur, row * BLURS * BINS + at, mixed)
        for at in range(0, (WAIT_VIEWS + 1) * BINS, LANES):
            store(views, row * (WAIT_VIEWS + 1) * BINS + at, load(sources, row * WAIT_SOURCES * BINS + at))
    logits, opinions = dense(by_blur, net.blurs), dense(views, net.middle_blur)
    for row, query in enumerate(chosen):
        for at in range(0, BINS, LANES):
            floor = spread(1e-5) * load(queries.overall_waits, at) + spread(1e-12)
            logit = simd.log(load(logits, row * BINS + at) + floor)
            for view in range(WAIT_VIEWS + 1):
                opinion = load(opinions, (row * (WAIT_VIEWS + 1) + view) * BINS + at) + spread(3e-3)
                logit = logit + spread(plan[row, gates + view]) * simd.log(opinion)
            store(logits, row * BINS + at, logit)
        logits[row, 0] += plan[row, gates + WAIT_VIEWS + 1]
        softmax(logits, row * BINS, BINS, gate)
        for at in range(0, BINS, LANES):
            store(out, query * BINS + at, load(gate, at))
