"""The chat API's error codes, and the status of each."""

from starlette.responses import Response

from runcast import events as ev
from runcast.server.chat.shapes import Error
from runcast.server.http import HttpError, json_response

STATUS_OF_CODE = {
    "INVALID_REQUEST": 400,
    "UNAUTHORIZED": 401,
    "FORBIDDEN": 403,
    "NOT_FOUND": 404,
    "METHOD_NOT_ALLOWED": 405,
    "REQUEST_TIMEOUT": 408,
    "THREAD_RUNNING": 409,
    "REPLAY_UNAVAILABLE": 410,
    "REQUEST_TOO_LARGE": 413,
    "MAX_STEPS_EXCEEDED": 422,
    "INTERNAL_ERROR": 500,
    "LLM_PROVIDER_ERROR": 502,
    "AI_NOT_CONFIGURED": 503,
    "OVERLOADED": 503,
    "RUN_LOST": 503,
    "STORE_UNAVAILABLE": 503,
    "TIMEOUT": 504,
}
_RENAMED = {
    "model_auth": "AI_NOT_CONFIGURED",
    "not_configured": "AI_NOT_CONFIGURED",
    "tool_error": "INVALID_REQUEST",  # How an input transform refuses a request.
}


def code_of(neutral: str) -> str:
    if neutral in _RENAMED:
        return _RENAMED[neutral]
    if neutral.startswith("model_"):
        return "LLM_PROVIDER_ERROR"
    return neutral.upper() if neutral.upper() in STATUS_OF_CODE else "INTERNAL_ERROR"


def error_of(failure: ev.Failure) -> Error:
    return Error(code_of(failure.code), failure.message, failure.retryable)


def error_body(error: HttpError) -> dict[str, str | bool]:
    return {"code": code_of(error.code), "message": str(error), "retryable": error.retryable}


def error_response(error: Error) -> Response:
    headers = {"retry-after": "1"} if error.code == "OVERLOADED" else None
    return json_response(error, STATUS_OF_CODE[error.code], headers)
