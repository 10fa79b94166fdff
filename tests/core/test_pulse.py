from chains.pulse import Pulse


def lived(pause_s=0.0):
    """A member that answered for two seconds, with one pause."""
    pulse = Pulse()
    for tick in range(1, 41):
        pulse.tick(tick * 0.05, came_out=False)
        if not 1 < tick * 0.05 < 1 + pause_s:
            pulse.felt(tick * 0.05 + 0.001)
    return pulse


def stopped_after_s(pulse, *, overloaded=False, came_out=False):
    for tick in range(1, 200):
        pulse.tick(2 + tick * 0.025, came_out=came_out)
        if pulse.stopped(overloaded=overloaded):
            return tick * 0.025
    return None


def test_silence_both_ways_is_noticed_within_a_fifth_of_a_second():
    assert 0.15 < stopped_after_s(lived()) <= 0.2


def test_a_member_whose_packets_come_out_is_alive_without_heartbeats():
    assert stopped_after_s(lived(), came_out=True) is None


def test_an_overloaded_member_that_works_in_fits_is_given_longer():
    assert stopped_after_s(lived(0.15), overloaded=True) > 0.4


def test_a_pause_of_the_daemon_counts_as_one_tick():
    pulse = lived()
    pulse.tick(60, came_out=False)
    assert not pulse.stopped(overloaded=False)


def test_a_member_that_never_answered_is_left_to_admission():
    assert stopped_after_s(Pulse()) is None
