from chains.admission import PATIENCE_ROUNDS, PROOF_ROUNDS, Admission, Fault, State
from chains.model import Direction, OnFailure
from chains.plan import Service

LONG = 3 * PATIENCE_ROUNDS


def run(admission, rounds, *, beats=Direction, passes=lambda check: True, busy=False, backlog_s=0.0):
    for _ in range(rounds):
        for check in admission.next_round(busy=busy, backlog_s=backlog_s):
            if check.direction in beats and passes(check):
                admission.heard(check.direction, check)
        for direction in beats:
            admission.heard(direction)
    return admission


def admitted():
    return run(Admission([7], trusted=False), PROOF_ROUNDS + 1)


def test_a_member_gets_no_traffic_until_it_is_proved_even_with_bypass():
    admission = run(Admission([7], trusted=False), PROOF_ROUNDS)
    assert admission.service(OnFailure.BYPASS) is Service.BLOCK
    assert run(admission, 1).service(OnFailure.BLOCK) is Service.SERVE


def test_a_member_that_the_switch_was_using_serves_while_it_is_proved_and_until_it_fails():
    admission = Admission([7], trusted=True)
    assert admission.service(OnFailure.BLOCK) is Service.SERVE
    admission.fail(Fault.LEAKS)
    assert admission.service(OnFailure.BLOCK) is Service.BLOCK


def test_silence_in_one_direction_is_named():
    finding = run(admitted(), LONG, beats=[Direction.INBOUND]).finding
    assert (finding.fault, finding.detail) == (Fault.SILENT, "outbound")


def test_losing_every_full_size_frame_is_told_from_losing_one_label():
    assert run(admitted(), LONG, passes=lambda check: False).finding.fault is Fault.TOO_SMALL
    finding = run(admitted(), LONG, passes=lambda check: check.label != 5).finding
    assert finding.fault is Fault.DROPS_LABEL
    assert "priority 5" in finding.detail


def test_overload_is_not_death():
    assert run(admitted(), 100 * LONG, beats=[], busy=True).state is State.ADMITTED


def test_a_member_that_fell_silent_under_a_backlog_is_blocked_before_it_is_bypassed():
    admission = run(admitted(), LONG, beats=[], backlog_s=2.0)
    assert admission.service(OnFailure.BYPASS) is Service.BLOCK
    assert run(admission, LONG, beats=[]).service(OnFailure.BYPASS) is Service.BYPASS


def test_a_member_that_leaks_now_and_then_stays_out_and_one_that_is_mended_returns():
    admission = admitted()
    for _ in range(5):
        admission.fail(Fault.IGNORES_TAGS)
        assert run(admission, PATIENCE_ROUNDS - 1).state is State.FAILED
    assert run(admission, PATIENCE_ROUNDS).state is State.ADMITTED


def test_only_a_dead_member_is_bypassed():
    for fault, service in (
        (Fault.LEAKS, Service.BLOCK),
        (Fault.DOUBLES, Service.BLOCK),
        (Fault.LINK_DOWN, Service.BYPASS),
    ):
        admission = admitted()
        admission.fail(fault)
        assert admission.service(OnFailure.BYPASS) is service
