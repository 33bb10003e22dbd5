from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse

import common
from headgate import ASGIMiddleware, admission_of, limit_async

app = FastAPI()
app.add_middleware(
    ASGIMiddleware,
    client=common.CLIENT,
    describe=lambda scope: common.described(Request(scope).headers.get("user")),
)


@app.get("/work")
def work(status: int) -> Response:
    common.work()
    return Response("done", status)


@app.get("/fail")
def fail() -> None:
    raise RuntimeError("as asked")


@app.get("/stream")
def stream(request: Request) -> Response:
    return StreamingResponse(common.parts(admission_of(request)))


@app.get("/detached")
async def detached(request: Request) -> str | None:
    common.detach(admission_of(request))
    return admission_of(request).decision.subject


@app.get("/login")
async def login(request: Request, name: str, status: int) -> Response:
    if refusal := await limit_async(request, {"action": "login", "target": name}):
        return Response(refusal.body, refusal.status, refusal.headers)
    return Response("done", status)
