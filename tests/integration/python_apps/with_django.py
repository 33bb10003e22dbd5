from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse, StreamingHttpResponse
from django.urls import path

import common
from headgate import ASGIMiddleware, WSGIMiddleware, admission_of, limit

settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"])


def work(request):
    common.work()
    return HttpResponse("done", status=int(request.GET["status"]))


def fail(_):
    raise RuntimeError("as asked")


def stream(request):
    return StreamingHttpResponse(common.parts(admission_of(request)))


def detached(request):
    common.detach(admission_of(request))
    return HttpResponse(admission_of(request).decision.subject)


def login(request):
    if refusal := limit(request, {"action": "login", "target": request.GET["name"]}):
        return HttpResponse(refusal.body, status=refusal.status, headers=refusal.headers)
    return HttpResponse("done", status=int(request.GET["status"]))


async def describe_scope(scope):
    return common.described(dict(scope["headers"]).get(b"user"))


def describe_environ(environ):
    return common.described(environ.get("HTTP_USER"))


urlpatterns = [path(view.__name__, view) for view in (work, fail, stream, detached, login)]
asgi = ASGIMiddleware(get_asgi_application(), common.CLIENT, describe=describe_scope)
wsgi = WSGIMiddleware(get_wsgi_application(), common.CLIENT, describe=describe_environ)
