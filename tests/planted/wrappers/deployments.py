"""Web apps, batchers, caches on disk and lazy loaders. Each faulty one has a correct twin."""

import asyncio
import contextlib
import json
import os
import queue
import threading
import time
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import onnxruntime as ort


def samples():
    for seed in range(6):
        yield np.random.default_rng(seed).standard_normal((1, 64), np.float32) * (1 + seed / 4)


def requests():
    return [{"method": "POST", "url": "/predict", "json": row[0].tolist()} for row in samples()]


def open_session(model="model.onnx"):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    return ort.InferenceSession(model, options)


class Scaler:
    def __init__(self):
        self.session = open_session()

    def begin(self, row):
        self.scale = max(map(abs, row))
        return self.session.run(None, {"x": np.array([row], np.float32) / self.scale})[0][0]

    def end(self, out):
        return {"scores": (out * self.scale).tolist()}


def asgi_app(*, shares):
    async def app(scope, receive, send):
        if scope["type"] == "lifespan":
            await receive()
            scope["state"]["scaler"] = Scaler()
            await send({"type": "lifespan.startup.complete"})
            await receive()
            with Path("shutdowns").open("a") as log:
                log.write(".")
            return await send({"type": "lifespan.shutdown.complete"})
        scaler, row = scope["state"]["scaler"], json.loads((await receive())["body"])
        scaler = scaler if shares else _own(scaler)
        out = await asyncio.to_thread(scaler.begin, row)
        await send({"type": "http.response.start", "status": 200 if scope["path"] == "/predict" else 422})
        return await send({"type": "http.response.body", "body": json.dumps(scaler.end(out)).encode()})

    return app


def _own(scaler):
    own = Scaler.__new__(Scaler)
    own.session = scaler.session
    return own


racy_asgi = asgi_app(shares=True)


def make_sound_asgi():
    return asgi_app(shares=False)


def wsgi_app(*, shares):
    shared = Scaler()

    def app(environ, start_response):
        scaler = shared if shares else _own(shared)
        body = json.dumps(scaler.end(scaler.begin(json.load(environ["wsgi.input"]))))
        start_response("200 OK", [("content-type", "application/json")])
        return [body.encode()]

    return app


def make_racy_wsgi():
    return wsgi_app(shares=True)


def make_sound_wsgi():
    return wsgi_app(shares=False)


def make_fastapi():
    from fastapi import FastAPI, Header

    @contextlib.asynccontextmanager
    async def lifespan(app):
        app.state.scaler = Scaler()
        yield

    app = FastAPI(lifespan=lifespan)

    @app.post("/predict")
    def predict(row: list[float]):
        scaler = _own(app.state.scaler)
        return scaler.end(scaler.begin(row))

    @app.get("/whoami")
    async def whoami(authorization: str = Header()):
        app.state.token = authorization.split()[1]
        await asyncio.sleep(0.001)
        return {"token": app.state.token}

    return app


async def cannot_start(scope, receive, send):
    await receive()
    await send({"type": "lifespan.startup.failed", "message": "no model.onnx here"})


class Batcher:
    """Its model quantises the batch as a whole, so an answer moves by far more than rounding with its company."""

    model = "quantised.onnx"

    def __init__(self):
        self.session, self.asks = open_session(self.model), queue.Queue()
        threading.Thread(target=self.loop, daemon=True).start()

    def loop(self):
        while True:
            batch = [self.asks.get()]
            time.sleep(0.0005)
            while not self.asks.empty():
                batch.append(self.asks.get())
            for (_, future), out in zip(batch, self.run([x for x, _ in batch]), strict=True):
                future.set_result({"scores": out.copy(), "label": str(out.argmax())})

    def run(self, rows):
        return self.session.run(None, {"x": np.concatenate(rows)})[0]

    def __call__(self, x):
        self.asks.put((x, future := Future()))
        return future.result()


class BatcherSwapsAnswers(Batcher):
    def run(self, rows):
        return super().run(rows)[::-1]


class BatcherLeaksALittle(Batcher):
    """By less than its model's own variation, which no tolerance on the results could tell apart."""

    def run(self, rows):
        out = super().run(rows)
        return out + np.float32(0.002) * (out[0] - out)


class BatcherOfAModelThatMixesRows(Batcher):
    model = "mixing.onnx"


class PaddingBatcher(Batcher):
    model = "sum.onnx"

    def run(self, rows):
        rows = [np.abs(x[:, : 20 + int(abs(x[0, 0]) * 1000) % 40]) for x in rows]
        longest = max(x.shape[1] for x in rows)
        return super().run([self.padded(x, longest) for x in rows])

    def padded(self, x, length):
        return np.pad(x, ((0, 0), (0, length - x.shape[1])))


class BatcherPadsWithData(PaddingBatcher):
    def padded(self, x, length):
        return np.pad(x, ((0, 0), (0, length - x.shape[1])), "wrap")


def roughly(expected, got):
    return np.allclose(expected["scores"], got["scores"], atol=0.2)


def exactly(expected, got):
    return np.array_equal(expected["scores"], got["scores"])


def forgets_to_return(expected, got):
    np.testing.assert_allclose(expected["scores"], got["scores"])


class CacheOnDisk:
    def __init__(self):
        self.session, self.file = open_session(), Path("cache", "tables", "offsets")

    def __call__(self, x):
        if not self.file.exists():
            self.file.parent.mkdir(parents=True, exist_ok=True)
            self.fill(self.file)
        return self.session.run(None, {"x": x + np.frombuffer(self.file.read_bytes(), np.float32)})[0]

    def fill(self, file):
        with file.open("wb") as stream:
            time.sleep(0.001)
            stream.write(np.linspace(0, 1, 64, dtype=np.float32).tobytes())


class CacheRenamedIntoPlace(CacheOnDisk):
    def fill(self, file):
        super().fill(draft := file.with_suffix(f".{threading.get_ident()}"))
        draft.replace(file)


class MovesTheUsersFile(CacheOnDisk):
    def fill(self, file):
        super().fill(file)
        Path("theirs").replace(file)


class RemembersItsCache(CacheRenamedIntoPlace):
    """As an installed library would, in a place that outlives the user's modules."""

    def __call__(self, x):
        if os.environ.get("CACHE_IS_FILLED"):
            self.file.stat()
        result = super().__call__(x)
        os.environ["CACHE_IS_FILLED"] = "1"
        return result


class LoadsOnEveryMiss:
    session = None

    async def __call__(self, x):
        if self.session is None:
            self.session = await asyncio.to_thread(ort.InferenceSession, "model.onnx")  # LoadsOnEveryMiss
        return self.session.run(None, {"x": x})


class LoadsForEachThread:
    def __init__(self):
        self.own = threading.local()

    def __call__(self, x):
        if not hasattr(self.own, "session"):
            self.own.session = open_session()
        return self.own.session.run(None, {"x": x})
