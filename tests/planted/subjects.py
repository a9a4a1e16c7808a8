"""Every subject, with the verdict that a sound harness reaches. The mechanisms are explained in `native/`."""

from dataclasses import dataclass, replace

MICROSECOND = 1_000
MILLISECOND = 1_000_000


@dataclass(frozen=True)
class Subject:
    name: str
    verdict: str
    """The right one: "race", "clean", "serial-fault" or "inconclusive"."""
    symptoms: frozenset[str]
    """Those that a harness may report, out of "wrong-output", "error", "crash" and "hang"."""
    held_out: bool
    """For measuring the harness, never for tuning it."""
    operators: tuple[str, ...]
    inputs: tuple[str, ...] = ("x",)
    window_ns: int = 0
    rarity: int = 1
    fixed: bool = False


def race(name, operators, symptoms, window_ns, *, held_out=False):
    return Subject(name, "race", frozenset(symptoms), held_out, tuple(operators), window_ns=window_ns)


def twin(subject):
    return replace(subject, name=f"{subject.name}-twin", verdict="clean", symptoms=frozenset(), fixed=True)


def look_alike(name, operator, verdict, *symptoms, **settings):
    return Subject(name, verdict, frozenset(symptoms), False, (operator,), **settings)


# A race that is open on every call gets a window of microseconds. One that opens once per session or per process
# gets one as long as real set-up takes, which is also longer than it takes to wake a second thread.
RACES = [
    race("shared-scratch", ["SharedScratch"], ["wrong-output"], 20 * MICROSECOND),
    race("shared-descriptor", ["SharedDescriptor"], ["error"], 20 * MICROSECOND),
    race("lazy-kernel", ["LazyKernel"], ["wrong-output"], 200 * MICROSECOND),
    race("lazy-static", ["LazyStatic"], ["wrong-output"], 5 * MILLISECOND),
    race("regrown-buffer", ["RegrownBuffer"], ["wrong-output", "crash"], 100 * MICROSECOND),
    race("released-workspace", ["ReleasedWorkspace"], ["crash"], 50 * MICROSECOND),
    race("lock-order", ["LockOrder"], ["hang"], 20 * MICROSECOND),
    race("shared-static", ["SharedStatic"], ["wrong-output"], 20 * MICROSECOND),
    race("one-bit", ["OneBit"], ["wrong-output"], 20 * MICROSECOND),
    race("narrow-window", ["Window"], ["wrong-output"], 100),
    race("race-under-noise", ["RaceUnderNoise"], ["wrong-output"], 20 * MICROSECOND),
    race("intra-op", ["IntraOp"], ["wrong-output"], 20 * MICROSECOND),  # Needs ORT 1.17; correct before that.
    replace(race("parallel-packing", ["ParallelPacking"], ["wrong-output"], 200 * MICROSECOND), rarity=10),
    race("pair", ["PairLeft", "PairRight"], ["wrong-output"], 20 * MICROSECOND),
    race("per-call-parameter", ["PerCallParameter"], ["wrong-output"], 2 * MICROSECOND, held_out=True),
    race("shape-cache", ["ShapeCache"], ["wrong-output"], 50 * MICROSECOND, held_out=True),
    race("early-return", ["EarlyReturn"], ["wrong-output"], MICROSECOND, held_out=True),
    race("duplicate-id", ["DuplicateId"], ["error"], 300, held_out=True),
]

INSTANT_RACES = [
    race("two-word-cache", ["TwoWordCache"], ["wrong-output"], 0),
    race("flag-before-data", ["FlagBeforeData"], ["wrong-output"], 0),
    race("check-then-act", ["CheckThenAct"], ["wrong-output"], 0),
    race("split-section", ["SplitSection"], ["wrong-output"], 0),
    race("torn-read", ["TornRead"], ["error"], 0),
    race("double-set-up", ["DoubleSetUp"], ["wrong-output"], 0),
    race("plain-reference-count", ["PlainReferenceCount"], ["wrong-output", "crash"], 0, held_out=True),
    race("write-under-read-lock", ["WriteUnderReadLock"], ["error"], 0, held_out=True),
    race("static-result", ["StaticResult"], ["wrong-output"], 0, held_out=True),
    race("test-then-set", ["TestThenSet"], ["wrong-output"], 0),
    race("growing-list", ["GrowingList"], ["wrong-output", "crash"], 0, held_out=True),
    race("late-scratch", ["LateScratch"], ["wrong-output"], 0, held_out=True),
]

SCHEDULED_RACES = [
    race("mapped-scratch", ["MappedScratch"], ["wrong-output"], 0),
    race("static-tokens", ["StaticTokens"], ["error", "wrong-output"], 0),
    race("three-slots", ["ThreeSlots"], ["wrong-output"], 0),
    race("every-hundredth", ["EveryHundredth"], ["wrong-output"], 0),
    race("evicting-cache", ["EvictingCache"], ["wrong-output"], 0),
    race("lost-wake-up", ["LostWakeUp"], ["hang"], 0),
    race("counted-pieces", ["CountedPieces"], ["wrong-output"], 0),
    race("summed-rows", ["SummedRows"], ["wrong-output"], 0),
    race("own-thread", ["OwnThread"], ["wrong-output"], 0),
    race("packed-at-load", ["PackedAtLoad"], ["wrong-output"], 0),
    race("recycled-head", ["RecycledHead"], ["wrong-output"], 0),
    race("file-position", ["FilePosition"], ["wrong-output", "error"], 0),
    race("ring-of-four", ["RingOfFour"], ["wrong-output"], 0, held_out=True),
    race("static-calendar", ["StaticCalendar"], ["error"], 0, held_out=True),
    race("upgraded-lock", ["UpgradedLock"], ["wrong-output"], 0, held_out=True),
    race("generous-semaphore", ["GenerousSemaphore"], ["wrong-output"], 0, held_out=True),
    race("unchecked-wake-up", ["UncheckedWakeUp"], ["wrong-output"], 0),
    race("renewed-mapping", ["RenewedMapping"], ["crash", "wrong-output"], 0),
    race("pieces-share-scratch", ["PiecesShareScratch"], ["wrong-output"], 0, held_out=True),
    race("one-mailbox", ["OneMailbox"], ["wrong-output"], 0, held_out=True),
    race("unverified-read", ["UnverifiedRead"], ["error"], 0, held_out=True),
    race("forgotten-waiter", ["ForgottenWaiter"], ["hang"], 0),
]

HARMLESS_WRITES = [
    look_alike("plain-counter", "PlainCounter", "clean"),
    look_alike("guarded-counters", "GuardedCounters", "clean"),
    look_alike("same-value", "SameValue", "clean"),
    look_alike("same-pointer", "SamePointer", "clean"),
    look_alike("spin-lock", "SpinLock", "clean"),
    look_alike("ticket-lock", "TicketLock", "clean"),
    look_alike("condition-wait", "ConditionWait", "clean"),
    look_alike("set-up-once", "SetUpOnce", "clean"),
    look_alike("thread-buffer", "ThreadBuffer", "clean"),
    look_alike("reads-a-file", "ReadsAFile", "clean"),
    look_alike("claimed-slot", "ClaimedSlot", "clean"),
    look_alike("crash-reporter", "CrashReporter", "clean"),
    look_alike("generated-code", "GeneratedCode", "clean"),
    look_alike("background-thread", "BackgroundThread", "clean"),
]

LOOK_ALIKES = [
    look_alike("rounding-noise", "RoundingNoise", "clean"),
    look_alike("nan-outputs", "NanOutputs", "clean"),
    look_alike("slow", "Slow", "clean"),
    look_alike("locks-internally", "LocksInternally", "clean", window_ns=20 * MICROSECOND),
    look_alike("carried-state", "CarriedState", "serial-fault", "wrong-output"),
    look_alike("left-over-output", "LeftOverOutput", "serial-fault", "wrong-output"),
    look_alike("rare-fault", "RareFault", "serial-fault", "wrong-output", rarity=5_000),
    look_alike("sticky-fault", "StickyFault", "serial-fault", "wrong-output", rarity=5_000),
    look_alike("always-aborts", "AlwaysAborts", "serial-fault", "crash"),
    look_alike("hangs-eventually", "HangsEventually", "serial-fault", "hang"),
    look_alike("writes-input", "WritesInput", "serial-fault", "wrong-output"),
    look_alike("fails-on-denormals", "FailsOnDenormals", "serial-fault", "crash"),
    # Shows only after a call whose two inputs differ in rows.
    look_alike("broken-by-rejection", "BrokenByRejection", "serial-fault", "error", inputs=("x", "z")),
    look_alike("drained-by-rejections", "BrokenByRejection", "serial-fault", "error", inputs=("x", "z"), rarity=60),
    look_alike("rarely-broken", "RarelyBrokenByRejection", "serial-fault", "error", inputs=("x", "z"), rarity=500),
    look_alike("sleeps-under-a-lock", "SleepsUnderALock", "clean"),
    look_alike("ignores-input", "IgnoresInput", "inconclusive"),
]

_ALL_RACES = [*RACES, *INSTANT_RACES, *SCHEDULED_RACES]
SUBJECTS: dict[str, Subject] = {
    subject.name: subject for subject in [*_ALL_RACES, *map(twin, _ALL_RACES), *LOOK_ALIKES, *HARMLESS_WRITES]
}
