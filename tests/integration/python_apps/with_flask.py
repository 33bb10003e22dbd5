from flask import Flask, Response, request

import common
from headgate import WSGIMiddleware, admission_of, limit

app = Flask(__name__)
app.wsgi_app = WSGIMiddleware(  # type: ignore[method-assign]
    app.wsgi_app, common.CLIENT, describe=lambda environ: common.described(environ.get("HTTP_USER"))
)


@app.get("/work")
def work() -> Response:
    common.work()
    return Response("done", int(request.args["status"]))


@app.get("/fail")
def fail() -> str:
    raise RuntimeError("as asked")


@app.get("/stream")
def stream() -> Response:
    return Response(common.parts(admission_of(request)))


@app.get("/detached")
def detached() -> str:
    common.detach(admission_of(request))
    return str(admission_of(request).decision.subject)


@app.get("/login")
def login() -> Response:
    if refusal := limit(request, {"action": "login", "target": request.args["name"]}):
        return Response(refusal.body, refusal.status, refusal.headers)
    return Response("done", int(request.args["status"]))
