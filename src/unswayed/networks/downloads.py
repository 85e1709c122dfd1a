"""Telling a download that failed from any other fault in getting published weights."""

from urllib.error import HTTPError

from unswayed.errors import UnswayedError

TRANSFER_ERRORS = {
    *("ConnectionError", "TimeoutError", "IncompleteRead", "SSLError", "URLError"),  # torch.hub
    *("LocalEntryNotFoundError", "XetDownloadError"),  # huggingface_hub
    *("TransportError", "ChunkedEncodingError", "Timeout"),  # its HTTP clients
}
"""By name, since which client huggingface_hub uses depends on its release."""


class DownloadError(UnswayedError):
    """The server could not be reached, or the transfer broke off."""


def explained(name: str, error: Exception) -> UnswayedError:
    """Why the weights of the architecture `name` could not be had."""
    if _is_transfer(error):
        return DownloadError(
            f"Could not download the weights of {name} ({type(error).__name__}). Run once with a "
            "connection, copy them into $HF_HOME (timm) or $TORCH_HOME (torchvision), or choose "
            "another --backbone."
        )
    return UnswayedError(
        f"Could not load the weights of {name}. {type(error).__name__}: {error}\n"
        "Put that right, or choose another --backbone."
    )


def _is_transfer(error: BaseException) -> bool:
    response = error if isinstance(error, HTTPError) else getattr(error, "response", None)
    if status := getattr(response, "status_code", None) or getattr(response, "code", None):
        return bool(status in (408, 429) or status >= 500)  # any other will be the same next time
    if any(kind.__name__ in TRANSFER_ERRORS for kind in type(error).__mro__):
        return True
    return error.__cause__ is not None and _is_transfer(error.__cause__)
