from chains.admission import FLAP_ROUNDS, HOLD_DOWN_ROUNDS, PATIENCE_ROUNDS, PROOF_ROUNDS, Admission, Fault, State
from chains.model import Direction

LONG = 3 * PATIENCE_ROUNDS


def run(admission, rounds, *, beats=Direction, passes=lambda check: True, busy=False, backlog_s=0.0):
    admission.backlog_s = backlog_s
    for _ in range(rounds):
        for check in admission.next_round(busy=busy):
            if check.direction in beats and passes(check):
                admission.heard(check.direction, check)
        for direction in beats:
            admission.heard(direction)
    return admission


def admitted():
    return run(Admission([7], trusted=False), PROOF_ROUNDS + 1)


def test_a_member_gets_no_traffic_until_it_is_proved_even_with_bypass():
    admission = run(Admission([7], trusted=False), PROOF_ROUNDS)
    assert (admission.trusted, admission.dead) == (False, False)
    assert run(admission, 1).trusted


def test_a_member_that_the_switch_was_using_serves_while_it_is_proved_and_until_it_fails():
    admission = Admission([7], trusted=True)
    assert admission.trusted
    admission.fail(Fault.LEAKS)
    assert not admission.trusted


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
    assert (admission.state, admission.dead) == (State.FAILED, False)
    assert run(admission, LONG, beats=[]).dead


def test_a_member_that_leaks_now_and_then_stays_out_and_one_that_is_mended_returns():
    admission = admitted()
    for _ in range(5):
        admission.fail(Fault.IGNORES_TAGS)
        assert run(admission, PATIENCE_ROUNDS - 1).state is State.FAILED
    assert run(admission, PATIENCE_ROUNDS).state is State.ADMITTED


def test_only_a_member_that_is_gone_or_inspects_nothing_is_dead():
    for fault, dead in ((Fault.LEAKS, True), (Fault.DOUBLES, False), (Fault.TOO_SMALL, False), (Fault.LINK_DOWN, True)):
        admission = admitted()
        admission.fail(fault)
        assert admission.dead is dead


def test_a_leak_under_overload_is_death_only_if_it_outlasts_the_load():
    for rounds, dead in ((3, False), (LONG, True)):
        admission = run(admitted(), 1, backlog_s=0.01)
        for _ in range(rounds):
            admission.fail(Fault.LEAKS)
            run(admission, 1)
        assert admission.dead is dead


def test_the_hold_down_doubles_while_a_member_flaps_and_is_forgotten_when_it_stops():
    admission = admitted()

    def rounds_out():
        admission.fail(Fault.LINK_DOWN)
        return next(rounds for rounds in range(1, 1000) if run(admission, 1).trusted)

    assert [rounds_out() // HOLD_DOWN_ROUNDS for _ in range(7)] == [1, 2, 4, 8, 16, 32, 32]
    run(admission, FLAP_ROUNDS)
    assert rounds_out() == HOLD_DOWN_ROUNDS
