"""The reported outcome of a call is accurate: ran, not run or unknown, with any edit.

A state machine plays an application, whose workers hold replicas of one conversation and share a journal.
After each step, the invariants compare the ledger of what ran with every request that has been sent.

To widen it, add a row to `DECISIONS` or `FAILURES` here, or to `TOOLS` in replicas.py. A new phrase in a result
goes into `PHRASES` in ledger.py.
"""

import asyncio
import itertools
import sys
from typing import NamedTuple

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from ledger import FIRST_EDIT, PROPOSED, USER_ANSWER, Ledger, ReportedStatus, Version
from replicas import BEHAVIOURS, TOOLS, Replica, Setup, Streamed
from support.fake_api import ExtendedFakeClaude
from support.properties import SEEDS, make_settings

from toolkit import Answer, Approve, DefinitionError
from toolkit.testing import call, error, turn

# The invariants


def check_no_call_runs_twice(ledger):
    for record in ledger.calls.values():
        assert len(record.runs) <= 1, record


def check_executed_arguments_were_approved(ledger):
    for record in ledger.calls.values():
        for run in record.runs:
            if record.needs_approval:
                assert run.action == run.approved, record
            else:
                assert run.action.cents == PROPOSED, record


def check_call_reported_as_run_did_run(ledger):
    for answer in ledger.answers:
        if answer.status is ReportedStatus.RAN:
            runs = ledger.calls[answer.id].runs
            assert runs and runs[0].has_result, answer
            assert answer.reported_edits <= {runs[0].action.cents}, (answer, runs)


def check_call_reported_as_not_run_never_runs(ledger):
    for answer in ledger.answers:
        is_withheld = "An earlier call with this id may have run" in answer.text  # a denied replay
        if answer.status in (ReportedStatus.NOT_RUN, ReportedStatus.ANSWERED) and not is_withheld:
            assert not ledger.calls[answer.id].runs, answer


def check_denied_call_never_runs(ledger):
    for record in ledger.calls.values():
        assert all(run.was_allowed for run in record.runs), record


def check_user_answer_is_attributed(ledger):
    for answer in ledger.answers:
        assert (answer.status is ReportedStatus.ANSWERED) == ("came from the user" in answer.text), answer
        assert answer.status is not ReportedStatus.ANSWERED or ledger.calls[answer.id].was_answered, answer


def iter_answers_to_edited_runs(ledger):
    for answer in ledger.answers:
        for run in ledger.calls[answer.id].runs:
            if run.action.cents != PROPOSED and answer.status is not ReportedStatus.NOT_RUN:
                yield answer, run.action.cents


def check_edit_is_reported(ledger):
    for answer, cents in iter_answers_to_edited_runs(ledger):
        if cents in answer.edits_made or answer.status is ReportedStatus.RAN:
            assert cents in answer.reported_edits, answer


def check_edit_from_another_replica_is_reported(ledger):
    """A replica learns of a run only from the journal: not if that failed, or the result predates the claim."""
    for answer, cents in iter_answers_to_edited_runs(ledger):
        if answer.id not in ledger.journal.failed_for and not ledger.calls[answer.id].was_saved_midway:
            assert cents in answer.reported_edits, answer


def check_next_send_reports_journalled_result(ledger):
    for answer in ledger.answers:
        assert not (answer.is_overdue and answer.status is ReportedStatus.UNKNOWN), answer


INVARIANTS = [
    check_no_call_runs_twice,
    check_executed_arguments_were_approved,
    check_call_reported_as_run_did_run,
    check_call_reported_as_not_run_never_runs,
    check_denied_call_never_runs,
    check_user_answer_is_attributed,
    check_edit_is_reported,
    check_edit_from_another_replica_is_reported,
    check_next_send_reports_journalled_result,
]

# Generated inputs

# From a fresh amount to the decision, and the cents that it allows to be paid.
DECISIONS = {
    "approve": lambda cents: (True, PROPOSED),
    "edit": lambda cents: (Approve({"cents": cents}), cents),
    "decline": lambda cents: (False, None),
    "decline with a reason": lambda cents: ("Too much.", None),
    "answer": lambda cents: (Answer(USER_ANSWER), None),
    "edit wrongly": lambda cents: (Approve({"cents": "half"}), None),
}
FAILURES = {
    "overloaded": error(529),
    "bad request": error(400, "Something is wrong."),
    "too long": error(400, "prompt is too long: 9000 tokens > 8900 maximum"),
    "far too long": error(400, "prompt is too long: 9000 tokens > 6000 maximum"),
    "window exceeded": turn("So", stop_reason="model_context_window_exceeded"),
    "refusal": turn(stop_reason="refusal"),
}


class CallRequest(NamedTuple):
    """A call for Claude to make."""

    tool: str
    behaviour: str = "returns"
    cents: object = PROPOSED


class Turn(NamedTuple):
    requests: list
    stop_reason: str = "tool_use"


class Worker(NamedTuple):
    """How one worker loads a suspended turn, and resumes it."""

    choices: list = ["approve"]
    reader: Streamed | None = None
    reworded: bool = False
    missing_tool: str | None = None
    failing: tuple = ()


def sample_mostly(usual, *others):
    return st.sampled_from([usual] * 2 * len(others) + list(others))


DOWN = ("get", "claim", "complete")
OUTAGES = [DOWN, DOWN, ("claim",), ("complete",), ("get",)]
APPROVAL_TOOLS = [name for name, options in TOOLS.items() if options.get("approval")]
MIDWAY = [Streamed(**{action: index}) for action in Streamed._fields for index in (0, 1, 2)]

SETUPS = st.builds(Setup, st.booleans(), st.booleans(), st.booleans())
CALL_REQUESTS = st.builds(
    CallRequest,
    st.sampled_from(list(TOOLS)),
    st.sampled_from(BEHAVIOURS),
    st.sampled_from([PROPOSED] * 5 + ["all"]),
)
APPROVAL_REQUESTS = st.builds(
    CallRequest, st.sampled_from(APPROVAL_TOOLS), st.sampled_from(BEHAVIOURS), st.just(PROPOSED)
)
PROPOSALS = st.builds(
    lambda before, suspended, after: [*before, suspended, *after],
    st.lists(CALL_REQUESTS, max_size=1),
    APPROVAL_REQUESTS,
    st.lists(CALL_REQUESTS, max_size=1),
)
TURNS = st.builds(
    Turn, st.lists(CALL_REQUESTS, min_size=1, max_size=3), sample_mostly("tool_use", "max_tokens")
)
SCRIPTS = st.lists(st.sampled_from(list(FAILURES)) | TURNS, max_size=2)
CHOICE = st.sampled_from(["edit", "edit", "edit", "approve", "answer", *DECISIONS])
CHOICES = st.lists(CHOICE, min_size=1, max_size=3)
ALL_CHOICES = st.lists(CHOICE, min_size=3, max_size=3)
READERS = st.sampled_from([None, Streamed()] * 4 + MIDWAY)
AGES = sample_mostly(0, 1, 2)  # of a copy, or of a saved text. The newest is 0
MISSING_TOOLS = sample_mostly(None, *TOOLS)
REWORDED = st.sampled_from([False] * 5 + [True])
WORKERS = st.builds(Worker, ALL_CHOICES, READERS, REWORDED, MISSING_TOOLS, sample_mostly((), *OUTAGES))


class Application(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.ledger, self.fake, self.loop = Ledger(), ExtendedFakeClaude(), asyncio.new_event_loop()
        self.replicas, self.saves = [], []
        self.context_guarded_ids = set()
        self.numbers, self.amounts = itertools.count(), itertools.count(FIRST_EDIT)

    @initialize(setup=SETUPS, requests=PROPOSALS, choices=CHOICES)
    def start(self, setup, requests, choices=()):
        self.setup, self.ledger.calls_may_queue = setup, setup.one_thread
        self.open(None)
        self.propose_and_decide(requests, choices)

    @rule(age=AGES, script=SCRIPTS, reader=READERS)
    def send(self, age=0, script=(), reader=None):
        self.run_exchange(_get_by_age(self.replicas, age), "send", "Go on.", script, reader)

    @rule(age=AGES, choices=CHOICES, script=SCRIPTS, reader=READERS)
    def resume(self, age=0, choices=(), script=(), reader=None):
        """Decide some of the pending calls. With fewer choices than calls, the rest stay pending."""
        copy, decisions = _get_by_age(self.replicas, age), {}
        for id, choice in zip(copy.pending, choices, strict=False):
            cents = next(self.amounts)
            decisions[id], copy.app_state.approved[id] = DECISIONS[choice](cents)
            copy.app_state.edits |= {cents}
            self.ledger.calls[id].was_answered |= choice == "answer"
        self.run_exchange(copy, "resume", decisions, script, reader)

    @rule(age=AGES)
    def save(self, age=0):
        self.saves.append(_get_by_age(self.replicas, age).save())

    @rule(age=AGES, reworded=REWORDED, missing_tool=MISSING_TOOLS)
    def load(self, age=0, reworded=False, missing_tool=None):
        """The replica that was saved stays in use, and may have changed since."""
        if not self.saves:
            self.save()
        self.open(_get_by_age(self.saves, age), reworded, missing_tool)

    @rule(age=AGES, reworded=REWORDED, missing_tool=MISSING_TOOLS)
    def set_tools(self, age=0, reworded=False, missing_tool=None):
        copy = _get_by_age(self.replicas, age)
        copy.chat.set_tools(copy.make_tools(self.create_version(reworded, missing_tool)))

    @rule()
    def finish_slow_calls(self):
        self.ledger.release_calls()
        for copy in self.replicas:
            self.loop.run_until_complete(copy.empty_queue())
        self.wait_until_idle()

    @rule(age=AGES)
    def toggle_permission(self, age=0):
        app_state = _get_by_age(self.replicas, age).app_state
        app_state.is_allowed = not app_state.is_allowed

    @rule(methods=st.sampled_from(OUTAGES))
    def fail_journal(self, methods):
        with self.ledger.changed:  # not during a write
            self.ledger.journal.failing = set(methods)

    @rule()
    def recover_journal(self):
        self.ledger.journal.failing = set()

    # Single steps can reach the same states as these two rules, but with low probability.

    @rule(requests=PROPOSALS, choices=ALL_CHOICES, script=SCRIPTS, reader=READERS)
    def propose_and_decide(self, requests, choices, script=(), reader=None):
        self.send(script=[Turn(requests)])
        self.resume(0, choices, script, reader)

    @rule(requests=PROPOSALS, first=WORKERS, second=WORKERS)
    def resume_in_two_copies(self, requests, first, second):
        self.send(script=[Turn(requests)])
        saved = self.replicas[-1].save()
        for worker in (first, second):
            self.open(saved, worker.reworded, worker.missing_tool)
            self.fail_journal(worker.failing)
            self.resume(0, worker.choices, reader=worker.reader)
            self.recover_journal()

    @invariant()
    def verify_ledger(self):
        for check in INVARIANTS:
            check(self.ledger)
        assert not self.fake.refusals

    def teardown(self):
        """Clear all failures, then send once from each replica."""
        try:
            if sys.exception() is None:
                self.recover_journal()
                self.finish_slow_calls()
                for age in range(len(self.replicas)):
                    self.send(age)
                self.finish_slow_calls()
                self.verify_ledger()
        finally:
            self.close()

    def create_version(self, reworded=False, missing_tool=None):
        return Version(next(self.numbers), int(reworded), missing_tool)

    def open(self, saved, reworded=False, missing_tool=None):
        version = self.create_version(reworded, missing_tool)
        self.replicas.append(Replica(self.ledger, self.setup, self.fake, self.loop, version, saved))

    def run_exchange(self, copy, method, argument, script, reader):
        if copy.app_state.may_block:
            self.finish_slow_calls()
        with self.ledger.changed:  # a write marks its run as journalled before it stores the entry
            journalled = self.ledger.get_journalled_calls() if method == "send" else set()
        if not copy.app_state.is_allowed:  # a stored result is replayed only if `allow` accepts the context
            journalled -= self.context_guarded_ids
        steps = iter(script)
        self.fake.requests.clear()
        self.fake.script.clear()
        self.fake.script.extend([lambda request: self.reply(copy, request, next(steps, None))] * 50)

        try:
            copy.run_exchange(method, argument, reader)
        except DefinitionError as definition_error:  # a scripted token count can imply it
            assert "context window" in str(definition_error)

        for request in self.fake.requests:
            self.ledger.add_request(request, copy.app_state.edits, journalled)
        self.wait_until_idle()
        self.saves += copy.saved_midway
        copy.saved_midway.clear()
        if copy.pending:
            self.saves.append(copy.save())

    def reply(self, copy, request, step):
        if step is None:
            return "Done."
        if isinstance(step, Turn):
            return turn(*map(self.create_call_block, step.requests), stop_reason=step.stop_reason)
        if step == "bad request":  # calls in the background may be blamed, and then waited for
            copy.app_state.may_block = True
            self.ledger.release_calls()
        return FAILURES[step]

    def create_call_block(self, call_request):
        record = self.ledger.add_call("approval" in TOOLS[call_request.tool], call_request.behaviour)
        if call_request.tool == "tip_if_allowed":
            self.context_guarded_ids.add(record.id)
        return call(call_request.tool, id=record.id, cents=call_request.cents) | {"id": record.id}

    def wait_until_idle(self):
        """Async calls need the loop to run meanwhile."""
        if not self.ledger.is_idle():
            self.loop.run_until_complete(asyncio.to_thread(self.ledger.wait_until_idle))

    def close(self):
        self.ledger.release_calls()
        for copy in self.replicas:
            if copy.pool:
                self.loop.run_until_complete(asyncio.to_thread(copy.pool.shutdown))
        if tasks := asyncio.all_tasks(self.loop):
            self.loop.run_until_complete(asyncio.wait(tasks))
        self.loop.close()


def _get_by_age(items, age):
    return items[-1 - age % len(items)]


@pytest.mark.slow
@pytest.mark.timeout(max(SEEDS, 300))  # the duration is proportional to SEEDS
def test_reported_outcomes_match_executions():
    run_state_machine_as_test(Application, settings=make_settings(140, stateful_step_count=10))


# Scenarios that are tried in every run. The steps that a failing machine prints can be added as one.

SCENARIOS = []


def scenario(steps):
    SCENARIOS.append(steps)
    return steps


@scenario
def an_edited_call_goes_into_the_background_and_is_saved(state):
    state.propose_and_decide([CallRequest("pay_slowly")], ["edit"])
    state.save()
    state.load()
    state.send()


@scenario
def an_edited_call_times_out(state):
    state.propose_and_decide([CallRequest("pay_too_slowly")], ["edit"])


@scenario
def an_edited_call_is_interrupted(state):
    state.propose_and_decide([CallRequest("pay", "is interrupted")], ["edit"])


@scenario
def an_edited_result_is_omitted(state):
    state.propose_and_decide([CallRequest("pay")], ["edit"], script=["refusal"])
    state.send(script=["refusal"])


@scenario
def results_of_declined_and_timed_out_calls_are_omitted(state):
    state.propose_and_decide(
        [CallRequest("pay"), CallRequest("pay_too_slowly")], ["decline", "edit"], script=["refusal"]
    )
    state.send(script=["refusal"])


@scenario
def an_edited_result_is_truncated_and_then_omitted(state):
    state.propose_and_decide([CallRequest("pay", "returns much")], ["edit"], script=["too long"])
    state.send(script=["too long"])


@scenario
def the_tools_change_while_an_approved_call_is_queued(state):
    state.propose_and_decide([CallRequest("pay_slowly"), CallRequest("pay_slowly")], ["approve", "approve"])
    state.set_tools()
    state.send()


@scenario
def the_second_copy_finds_the_call_running(state):
    state.resume_in_two_copies([CallRequest("pay_slowly")], Worker(), Worker())


@scenario
def the_second_copy_finds_the_call_running_with_another_edit(state):
    state.resume_in_two_copies([CallRequest("pay_slowly")], Worker(["edit"]), Worker(["edit"]))


@scenario
def the_second_copy_finds_the_journal_down(state):
    state.resume_in_two_copies([CallRequest("pay")], Worker(), Worker(failing=DOWN))


@scenario
def the_tool_is_missing_in_the_second_copy(state):
    state.resume_in_two_copies([CallRequest("pay")], Worker(), Worker(missing_tool="pay"))


@scenario
def the_first_copy_disconnects_before_the_call_runs(state):
    state.resume_in_two_copies([CallRequest("pay")], Worker(reader=Streamed(disconnect_at=0)), Worker())


@scenario
def the_first_copy_has_a_reworded_tool(state):
    state.resume_in_two_copies([CallRequest("pay")], Worker(reworded=True), Worker())


@scenario
def the_first_copy_skips_a_call_after_a_timeout(state):
    state.propose_and_decide([CallRequest("pay_too_slowly"), CallRequest("tip")], ["approve"])
    state.finish_slow_calls()
    state.load()
    state.resume(choices=["approve"])


@scenario
def a_permission_is_lost_while_a_call_is_pending(state):
    state.send(script=[Turn([CallRequest("pay_if_allowed"), CallRequest("tip_if_allowed")])])
    state.toggle_permission()
    state.resume(choices=["edit"])
    state.send(script=[Turn([CallRequest("pay_if_allowed"), CallRequest("tip_if_allowed")])])


@scenario
def one_copy_answers_and_the_other_approves(state):
    state.resume_in_two_copies([CallRequest("pay")], Worker(["answer"]), Worker())
    state.resume_in_two_copies([CallRequest("pay")], Worker(), Worker(["answer"]))
    state.send(script=["refusal", "refusal"])


@scenario
def the_second_copy_disconnects_before_reading_the_edit_of_the_first(state):
    first, second = Worker(["edit"] * 2), Worker(["edit"] * 2, Streamed(disconnect_at=0))
    state.resume_in_two_copies([CallRequest("pay"), CallRequest("pay", "is interrupted")], first, second)


@scenario
def the_second_copy_is_denied_the_stored_result_of_a_call(state):
    state.propose_and_decide([CallRequest("pay"), CallRequest("tip_if_allowed")], ["edit"])
    state.load()
    state.toggle_permission()
    state.send()


@scenario
def the_token_count_says_that_the_tools_alone_are_too_long(state):
    state.propose_and_decide([CallRequest("pay")], ["edit"], script=["too long", "far too long"])


@pytest.mark.parametrize("setup", [Setup(one_thread=True), Setup(async_client=True)], ids=["sync", "async"])
@pytest.mark.parametrize("steps", SCENARIOS)
def test_scenario_keeps_the_invariants(steps, setup):
    state = Application()
    try:
        state.start(setup, [CallRequest("tip")])
        steps(state)
    finally:
        state.teardown()
