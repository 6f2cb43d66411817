"""Nothing that Python passes to the extension can crash it."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import saltus as sl
from saltus import _cpu, priors
from saltus.backends.backend import choose_local
from saltus.backends.contract import Batching, Draws, Dynamics, Evaluation, Pullback, Summary, Trace
from saltus.data.observations import Observations
from saltus.data.rows import Data
from saltus.lowering.binding import bind
from tests.cases import sine
from tests.conformance.harness import Rig
from tests.networks import CASES

MODEL = sl.Model(sl.MLP((3,)), priors.ARD(priors.Horseshoe()))


def calls():
    """A rig, and valid arguments for each operation."""
    rig = Rig(choose_local("cpu", 2), MODEL, *sine(70), chains=2).stretch_metric(2).tune(0.01, 2)
    chains, size = rig.chains, rig.program.size
    trace = Trace.empty(chains, 2)._replace(
        gradients=np.empty((2, 2, size), np.float32),
        squared_gradients=np.zeros((2, size), np.float32),
        gains=np.zeros((2, 1)),
    )  # fmt: skip
    draws = Draws(chains.weights, np.ones((2, 1)), chains.weights[0])
    summary = Summary(
        np.empty((3, 70, 1)), np.empty(70), np.empty((1, 70, 1)), np.array([[0.5, 0]])
    )
    X, y = sine(70)
    by_rows = bind(MODEL, X, Observations(y, None, np.ones(70)), by_rows=True).data
    compressed = bind(MODEL, sparse.csr_array(X * (X > 1)), Observations(y)).data
    return rig, {
        "value_and_grad": [rig.data, Evaluation.at(chains.weights, chains.scales)],
        "advance": [rig.data, chains, Dynamics(), trace, slice(0, 2)],
        "gibbs": [rig.data, chains],
        "optimize": [
            by_rows,
            chains,
            rig.schedule(np.ones(2), Batching(9, 4, 30, 0.5), chains.weights - 3),
        ],
        "pullback": [
            Data(70, compressed.features),
            Pullback(
                chains.weights,
                np.ones((2, 70, 1), np.float32),
                chains.weights * 0,
                *np.empty((2, 2, 70, rig.program.hidden_units), np.float32),
            ),
        ],
        "forward": [rig.data, draws, 3, np.empty((2, 70, 1), np.float32)],
        "summarize": [rig.data, draws, summary],
    }


def fields(record):
    return getattr(record, "_asdict", dict)()


def with_field(record, name, value):
    return record._replace(**{name: value})


def each_array():
    for operation, arguments in calls()[1].items():
        for position, record in enumerate(arguments):
            for name, value in fields(record).items():
                if isinstance(value, np.ndarray):
                    yield operation, position, name


def misaligned(array):
    return np.frombuffer(bytearray(array.nbytes + 1), array.dtype, offset=1).reshape(array.shape)


SPOILERS = [
    lambda a: a.astype(np.complex128),
    lambda a: a.astype(a.dtype.newbyteorder()),
    lambda a: a[None],
    lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    lambda a: a.tolist(),
    misaligned,
]


@pytest.mark.parametrize(("operation", "position", "name"), list(each_array()))
def test_an_array_of_the_wrong_type_shape_or_strides_is_refused(operation, position, name):
    rig, arguments = calls()
    arguments, record = arguments[operation], arguments[operation][position]
    getattr(rig.engine, operation)(*arguments)
    for spoil in SPOILERS:
        arguments[position] = with_field(record, name, spoil(getattr(record, name)))
        with pytest.raises((TypeError, ValueError), match=name):
            getattr(rig.engine, operation)(*arguments)


@pytest.mark.parametrize(("operation", "position", "name"), list(each_array()))
def test_a_read_only_array_is_refused_or_left_alone(operation, position, name):
    rig, arguments = calls()
    arguments, record = arguments[operation], arguments[operation][position]
    before = getattr(record, name).tobytes()
    frozen = np.frombuffer(before, getattr(record, name).dtype).reshape(getattr(record, name).shape)
    expected, arguments[position] = bytearray(before), with_field(record, name, frozen)
    with contextlib.suppress(ValueError):
        getattr(rig.engine, operation)(*arguments)
    assert before == expected


def test_a_read_only_output_and_draws_past_the_trace_are_refused():
    rig, arguments = calls()
    for first, count in ((1, 2), (-1, 1), (2**63 - 2, 1)):
        with pytest.raises(ValueError, match="do not fit"):
            rig.engine.advance(*arguments["advance"][:4], slice(first, first + count))
    rig.chains.weights.flags.writeable = False
    with pytest.raises(ValueError, match="weights must be writable"):
        rig.engine.gibbs(rig.data, rig.chains)


def damage(record, data):
    """The record with one field cut short, or with one value in it changed."""
    name = data.draw(st.sampled_from(sorted(fields(record))))
    value = getattr(record, name)
    whole = st.sampled_from([-(2**62), -2, -1, 0, 1, 2, 3, 7, 70, 2**31, 2**62])
    real = st.sampled_from([np.nan, np.inf, -np.inf, 0.0, -1.0, 1e-300, -1e30])
    if fields(value) and data.draw(st.booleans()):
        return with_field(record, name, damage(value, data))
    if not isinstance(value, np.ndarray):
        return with_field(record, name, data.draw(whole | real | st.none()))
    if len(value) and data.draw(st.booleans()):
        axis = data.draw(st.integers(0, value.ndim - 1))
        return with_field(record, name, np.delete(value, 0, axis))
    value = part = value.copy()
    if value.dtype.names:
        part = value[data.draw(st.sampled_from(value.dtype.names))]
    new = np.array(data.draw(real if part.dtype.kind == "f" else whole)).astype(part.dtype)
    if part.size:
        part.flat[data.draw(st.integers(0, part.size - 1))] = new
    return with_field(record, name, value)


@settings(max_examples=1500)
@given(st.data())
def test_damaged_arguments_give_a_result_or_an_error(data):
    rig, arguments = calls()
    operation = data.draw(st.sampled_from(sorted(arguments)))
    arguments, table = arguments[operation], rig.program
    position = data.draw(st.sampled_from([-1, *(i for i, a in enumerate(arguments) if fields(a))]))
    if position < 0:
        table = damage(table, data)
    else:
        arguments[position] = damage(arguments[position], data)
    try:
        engine = _cpu.Engine(table, _cpu.instruction_sets()[0], 2, np.zeros(1, np.int32))
        outcome = getattr(engine, operation)(*arguments)
    except (TypeError, ValueError) as error:
        outcome = str(error)
    assert outcome is None or len(outcome) > 10


@settings(max_examples=2000)
@given(
    st.sampled_from(sorted(CASES)),
    st.sampled_from(["operations", "buffers", "features"]),
    st.data(),
)
def test_a_damaged_network_gives_a_result_or_an_error(name, part, data):
    case = CASES[name]
    rig = Rig(
        choose_local("cpu", 1), sl.Model(case.network), case.rows(20), np.arange(20), by_rows=True
    )
    program, rows = rig.program, rig.data
    if part == "features":
        rows = rows._replace(features=damage(rows.features, data))
    for _ in range(data.draw(st.integers(1, 3)) * (part != "features")):
        table = getattr(program, part).copy()
        column = table[data.draw(st.sampled_from(table.dtype.names))]
        column[data.draw(st.integers(0, len(table) - 1))] += data.draw(st.integers(-3, 3))
        program = program._replace(**{part: table})
    try:
        rig.engine, rig.data = (
            _cpu.Engine(program, _cpu.instruction_sets()[0], 1, np.zeros(1, np.int32)),
            rows,
        )
        outcome = rig.optimize(np.zeros(1), Batching(9, dropout=0.5)).objective.shape
    except (TypeError, ValueError) as error:
        outcome = str(error)
    assert outcome == (1, 1) or len(outcome) > 10


def test_an_unknown_instruction_set_is_refused():
    with pytest.raises(ValueError, match="no instruction set 'avx9'"):
        _cpu.Engine(calls()[0].program, "avx9", 1, np.zeros(1, np.int32))
