"""Usage totals across workers and replicas."""

import asyncio
import random
import signal
import time
from contextlib import aclosing

from redis import Redis

from gateway.cluster.redis import RedisConnection
from gateway.config.settings import RedisSettings
from gateway.telemetry.usage import DAY_S, MAX_MODELS, TOTAL, UsageCounts, kept_days
from gateway.telemetry.usage_stores import MemoryUsageStore, RedisUsageStore, UsageRecorder
from tests.support.deployed import has_ended
from tests.support.serving import wait_until
from tests.support.usage import sum_of, usage_rows

KEYS = [{"name": "alice", "key": "alice"}, {"name": "admin", "key": "admin", "usage": "all"}]
ROW = "alice", "omni"


async def connected(redis):
    connection = RedisConnection(RedisSettings(url=redis.url, timeout_s=30))
    await connection.open()
    return aclosing(connection)


async def test_redis_and_memory_agree_and_a_batch_that_is_sent_twice_counts_once(redis):
    rng, days = random.Random(1), kept_days(time.time())[-3:]
    async with await connected(redis) as connection:
        stores = RedisUsageStore(connection), MemoryUsageStore()
        for number in range(1, 40):
            batch = {
                (
                    rng.choice(["", "a", "é"]),
                    f"m:{rng.randrange(3 * MAX_MODELS)}",
                    day,
                ): UsageCounts(1, *(rng.randrange(10**9) for _ in range(5)))
                for day in rng.choices(days, k=40)
            }
            for store in stores[0], *stores:
                assert await store.add(number, batch)
        for key in None, "", "é", "unused":
            for periods in [TOTAL], days, days[:1], []:
                in_redis, in_memory = [(await store.read(key, periods)).rows for store in stores]
                assert in_redis == in_memory
        assert len((await stores[0].read("a", [TOTAL])).rows) == MAX_MODELS + 1
    with Redis.from_url(redis.url) as admin:
        assert all(admin.ttl(key) > DAY_S for key in admin.keys("*:usage:key:*"))


async def test_many_requests_share_one_script(redis):
    async with (
        await connected(redis) as connection,
        aclosing(UsageRecorder(RedisUsageStore(connection))) as recorder,
    ):
        for _ in range(1000):
            recorder.record(*ROW, UsageCounts(1))
            await asyncio.sleep(0)
        assert (await recorder.read(None, [TOTAL])).rows == {ROW: UsageCounts(1000)}
    with Redis.from_url(redis.url) as admin:
        assert admin.info("commandstats")["cmdstat_eval"]["calls"] < 50


def test_workers_with_no_redis_add_up_and_outlast_a_reload_and_a_worker(launch, stand_ins, threads):
    gateway = launch(backends=stand_ins()[1], keys=KEYS, server={"workers": 2})
    alice = gateway.with_key("alice")
    rows = {ROW: sum_of(*threads.map(lambda _: alice.chat().json["usage"], range(40)))}
    wait_until(lambda: usage_rows(alice) == rows)
    assert gateway.reload(aliases=[{"name": "quick", "model": "omni"}])
    worker = gateway.children("spawn_main")[0]
    worker.kill()
    wait_until(lambda: has_ended(worker))
    assert usage_rows(alice) == rows


def test_replicas_add_up_through_a_stall_of_redis_and_a_stop(launch, stand_ins, redis):
    config = {"backends": stand_ins()[1], "redis": {"url": redis.url, "timeout_s": 1}}
    both = [launch(keys=KEYS, **config) for _ in "12"]
    clients, admin = [each.with_key("alice") for each in both], both[0].with_key("admin")
    usages = [client.chat().json["usage"] for client in clients * 3]
    wait_until(lambda: usage_rows(admin) == {ROW: sum_of(*usages)})
    since = admin.send("/v1/gateway/usage").json["since"]
    redis.process.send_signal(signal.SIGSTOP)
    usages += [client.chat().json["usage"] for client in clients * 3]
    assert admin.send("/v1/gateway/usage").error == (503, "unavailable", None)
    redis.process.send_signal(signal.SIGCONT)
    wait_until(lambda: all(each.send("/ready").json["redis"] == "up" for each in both))
    usages.append(clients[1].chat().json["usage"])
    both[1].process.terminate()
    assert both[1].process.wait(30) == 0
    wait_until(lambda: usage_rows(admin) == {ROW: sum_of(*usages)})
    assert admin.send("/v1/gateway/usage").json["since"] == since
