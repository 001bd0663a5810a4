"""Engines that die whenever a culprit is inside. A round is the time that a request takes."""

import math
import random
from dataclasses import dataclass, field

import pytest
from hypothesis import given
from hypothesis import strategies as st

from policies import add, make

KV_TOKENS = 10**8


@dataclass
class Outbreak:
    shards: int
    restart_rounds: float = 3
    now: int = 0
    deaths: int = 0
    culprits: set = field(default_factory=set)
    given_up: list = field(default_factory=list)
    finished: dict = field(default_factory=dict)
    back_at: dict = field(default_factory=dict)

    def __post_init__(self):
        self.scheduler = make(self.shards, order="arrival", max_wait_s=2)

    def add(self, count, name="doc"):
        return [add(self.scheduler, (name, 5), now=self.now) for _ in range(count)]

    def kill(self, shard):
        self.deaths += 1
        self.given_up += self.scheduler.shard_down(shard)
        self.back_at[shard] = self.now + self.restart_rounds

    def play_round(self):
        self.now += 1
        for shard in [shard for shard, due in self.back_at.items() if due <= self.now]:
            del self.back_at[shard]
            self.scheduler.shard_up(shard, KV_TOKENS)
        running = list(self.scheduler.release(self.now))
        for shard in {ticket.shard for ticket in running if ticket in self.culprits}:
            self.kill(shard)
        for ticket in running:
            if ticket.shard is not None:
                self.scheduler.finish(ticket, 8)
                self.finished[ticket] = self.now

    def play_out(self):
        while self.scheduler.waiting and self.now < 5000:
            self.play_round()

    def make_suspects(self, count):
        """Each of these is inside two engines that die."""
        suspects = self.add(count)
        for _ in range(2):
            list(self.scheduler.release(self.now))
            for shard in {ticket.shard for ticket in suspects}:
                assert not self.scheduler.shard_down(shard)
                self.scheduler.shard_up(shard, KV_TOKENS)
        return suspects


@pytest.mark.parametrize("shards", [1, 2, 4])
@pytest.mark.parametrize("position", [0, 77, 199])
def test_one_culprit_among_200_is_found_in_few_rounds(shards, position):
    outbreak = Outbreak(shards, restart_rounds=1)
    culprit = outbreak.make_suspects(200)[position]
    outbreak.culprits = {culprit}
    outbreak.play_out()
    assert outbreak.given_up == [culprit] and len(outbreak.finished) == 199
    assert outbreak.deaths <= 9 and outbreak.now <= 18


def test_after_deaths_by_chance_all_suspects_finish_in_few_rounds():
    outbreak = Outbreak(2)
    outbreak.make_suspects(200)
    outbreak.play_out()
    assert len(outbreak.finished) == 200 and outbreak.now <= 9


@pytest.mark.parametrize(("shards", "longest_wait"), [(2, 1), (4, 1), (1, 6)])
def test_new_traffic_goes_on_during_the_search(shards, longest_wait):
    outbreak, new = Outbreak(shards), []
    outbreak.culprits = {outbreak.make_suspects(200)[0]}
    while not outbreak.given_up and outbreak.now < 200:
        new += outbreak.add(2, f"new {outbreak.now}")
        outbreak.play_round()
    outbreak.play_out()
    assert set(outbreak.given_up) == outbreak.culprits
    assert max(outbreak.finished[ticket] - ticket.arrived for ticket in new) <= longest_wait


def test_suspects_get_the_last_shard_if_the_other_never_comes_back():
    outbreak = Outbreak(2, restart_rounds=math.inf)
    outbreak.make_suspects(20)
    outbreak.kill(1)
    outbreak.play_out()
    assert len(outbreak.finished) == 20 and 120 < outbreak.now < 130


def test_one_death_by_chance_while_it_runs_alone_does_not_fail_a_request():
    outbreak = Outbreak(2)
    outbreak.make_suspects(1)
    [suspect] = outbreak.scheduler.release(0)
    outbreak.kill(suspect.shard)
    outbreak.play_out()
    assert suspect in outbreak.finished


def test_the_shard_takes_traffic_again_once_the_suspects_are_withdrawn():
    outbreak = Outbreak(2)
    suspects = outbreak.make_suspects(4)
    list(outbreak.scheduler.release(0))
    for ticket in suspects:
        outbreak.scheduler.finish(ticket)
    outbreak.add(1, "a"), outbreak.add(1, "b")
    assert {ticket.shard for ticket in outbreak.scheduler.release(0)} == {0, 1}


@given(seed=st.integers(0, 10**6), shards=st.integers(1, 4), culprits=st.integers(0, 4))
def test_just_the_culprits_are_given_up(seed, shards, culprits):
    draw = random.Random(seed)
    outbreak, tickets = Outbreak(shards, restart_rounds=draw.randint(1, 9)), []
    for wave in range(20):
        tickets += (new := outbreak.add(draw.randint(1, 20), draw.randrange(5)))
        if wave < culprits:
            outbreak.culprits.add(draw.choice(new))
        outbreak.play_round()
    outbreak.play_out()
    assert set(outbreak.given_up) == outbreak.culprits
    assert set(outbreak.finished) == set(tickets) - outbreak.culprits
