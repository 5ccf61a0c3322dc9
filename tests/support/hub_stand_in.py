"""A local, in-memory server with as much of the Hub's API as huggingface_hub needs. Tests can inject faults."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from fnmatch import fnmatch
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import yaml

WRITER, READER = "hf_madeUpTokenThatMayWrite", "hf_madeUpTokenThatMayOnlyRead"
_LARGE = (".safetensors", ".zip", ".pkl", ".mp4")


@dataclass
class Repo:
    private: bool = False
    gated: bool = False
    commits: dict = field(default_factory=dict)
    branches: dict = field(default_factory=dict)
    messages: list = field(default_factory=list)

    def files(self, revision="main"):
        return self.commits[self.branches.get(revision, revision)]

    def commit(self, changes, branch="main", message="By hand"):
        """``None`` deletes a file. Returns the commit's hash."""
        files = (self.files(branch) if self.commits else {}) | changes
        self.messages.append(message)
        sha = self.branches[branch] = hashlib.sha1(repr((len(self.commits), files)).encode()).hexdigest()
        self.commits[sha] = {name: content for name, content in files.items() if content is not None}
        return sha


@dataclass
class Fault:
    request: str
    kind: object
    """A status; or stall, stall in body, hang up, cut, garble or html; or a function to call before answering."""
    times: float
    headers: dict
    after_acting: bool


class _RefusalError(Exception):
    def __init__(self, status, code=None, message="Refused"):
        self.answer = (
            status,
            {"error": message},
            {"X-Error-Message": message, **({"X-Error-Code": code} if code else {})},
        )


def _oid(name, content):
    return hashlib.sha256(content).hexdigest() if name.endswith(_LARGE) else _git_oid(content)


def _git_oid(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class StandIn(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.clear()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def clear(self):
        self.repos, self.storage, self.faults, self.requests = {}, {}, [], []

    def create(self, repo_id, files=None, **options):
        repo = self.repos[repo_id] = Repo(**options)
        repo.commit({".gitattributes": b"*.zip filter=lfs\n", **(files or {})}, message="initial commit")
        return repo

    def fail(self, request, kind, times=float("inf"), headers=None, after_acting=False):
        """Inject a fault into the requests whose "METHOD path" matches the pattern ``request``."""
        self.faults.append(Fault(request, kind, times, headers or {}, after_acting))

    def count(self, request):
        return sum(bool(re.search(request, each)) for each in self.requests)

    def handle_error(self, request, client_address):
        pass  # The client has hung up on a stalled answer.


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        self.server.requests.append(request := f"{self.command} {urlsplit(self.path).path}")
        fault = next((each for each in self.server.faults if each.times and re.search(each.request, request)), None)
        kind = fault and fault.kind
        if fault:
            fault.times -= 1
            if callable(kind):
                kind()
            elif fault.after_acting:
                self._answer(request)
        if isinstance(kind, int):
            self._send(kind, {"error": "Injected"}, fault.headers)
        elif kind == "html":
            self._send(200, b"<html>Sign in to the network</html>", {})
        elif kind == "stall":
            self.rfile.read(1)  # Until the client gives up.
        elif kind != "hang up":
            self._send(*self._answer(request), kind)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = _serve

    def _send(self, status, body, headers, fault=None):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        kind = "application/octet-stream" if isinstance(body, bytes) else "application/json"
        for name, value in {"Content-Length": len(content), "Content-Type": kind, **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if fault == "garble":
            content = content[:-1] + bytes([content[-1] ^ 1])
        if self.command != "HEAD":
            self.wfile.write(content[: len(content) // 2] if fault in ("cut", "stall in body") else content)
        if fault == "stall in body":
            self.rfile.read(1)

    def _answer(self, request):
        repo = r"([^/]+/[^/]+)"
        routes = {
            "POST /api/repos/create": self._create,
            "DELETE /api/repos/delete": self._delete,
            "POST /api/validate-yaml": self._validate,
            f"POST /api/models/{repo}/preupload/(.+)": self._preupload,
            rf"POST /{repo}\.git/info/lfs/objects/batch": self._batch,
            "PUT /storage/(.+)": self._store,
            f"POST /api/models/{repo}/commit/(.+)": self._commit,
            f"(POST|DELETE) /api/models/{repo}/branch/(.+)": self._branch,
            f"GET /api/models/{repo}/refs": self._refs,
            f"GET /api/models/{repo}(?:/revision/(.+))?": self._info,
            f"GET /api/models/{repo}/tree/([^/]+)": self._tree,
            f"(?:GET|HEAD) /{repo}/resolve/([^/]+)/(.+)": self._resolve,
        }
        try:
            if self.token not in ("", WRITER, READER):
                raise _RefusalError(401, message="Invalid credentials in Authorization header")
            for pattern, route in routes.items():
                if found := re.fullmatch(pattern, request):
                    answer = route(*(unquote(each or "main") for each in found.groups()))
                    return answer if isinstance(answer, tuple) else (200, answer, {})
            raise _RefusalError(404, message=f"The stand-in has no route for {request}")
        except _RefusalError as refusal:
            return refusal.answer

    def _require_writer(self):
        if self.token != WRITER:
            raise _RefusalError(403 if self.token else 401, message="You don't have the rights to write here")

    def _repo(self, repo_id, revision="main"):
        repo = self.server.repos.get(repo_id)
        if repo is None or (repo.private and not self.token):
            raise _RefusalError(404 if self.token else 401, "RepoNotFound")
        if self.command in ("POST", "DELETE"):
            self._require_writer()
        if (sha := repo.branches.get(revision, revision)) not in repo.commits:
            raise _RefusalError(404, "RevisionNotFound")
        return repo, sha

    def _named(self):
        return "{organization}/{name}".format(**json.loads(self.body))

    def _create(self):
        self._require_writer()
        answer = {"url": f"{self.server.url}/{self._named()}"}
        if self._named() in self.server.repos:
            return 409, answer, {}
        self.server.create(self._named(), private=json.loads(self.body).get("visibility") == "private")
        return answer

    def _delete(self):
        self._repo(self._named())
        del self.server.repos[self._named()]
        return {}

    def _validate(self):
        metadata = yaml.safe_load(json.loads(self.body)["content"].split("---\n")[1])
        if metadata.get("license", "mit") not in ("mit", "apache-2.0"):
            return 400, {"errors": [{"message": '"license" must be one of those known'}], "warnings": []}, {}
        return {"errors": [], "warnings": []}

    def _preupload(self, repo_id, revision):
        present, asked = self._repo(repo_id, revision)[0].files(revision), json.loads(self.body)
        ignored = (asked.get("gitIgnore") or present.get(".gitignore", b"").decode()).split()
        return {
            "files": [
                {
                    "path": name,
                    "uploadMode": "lfs" if name.endswith(_LARGE) else "regular",
                    "shouldIgnore": any(fnmatch(name, pattern) for pattern in ignored),
                    "oid": _oid(name, present[name]) if name in present else None,
                }
                for name in (each["path"] for each in asked["files"])
            ]
        }

    def _batch(self, repo_id):
        self._repo(repo_id)
        objects = json.loads(self.body)["objects"]
        for each in objects:
            if each["oid"] not in self.server.storage:
                each["actions"] = {"upload": {"href": f"{self.server.url}/storage/{each['oid']}"}}
        return {"objects": objects}

    def _store(self, oid):
        if hashlib.sha256(self.body).hexdigest() != oid:
            raise _RefusalError(400)
        self.server.storage[oid] = self.body
        return {}

    def _commit(self, repo_id, branch):
        repo, head = self._repo(repo_id, branch)
        header, *operations = (json.loads(line) for line in self.body.splitlines())
        if header["value"].get("parentCommit", head) != head:
            raise _RefusalError(412, message="A commit has happened since")
        contents = {
            "file": lambda value: base64.b64decode(value["content"]),
            "lfsFile": lambda value: self.server.storage[value["oid"]],
            "deletedFile": lambda _: None,
        }
        changes = {each["value"]["path"]: contents[each["key"]](each["value"]) for each in operations}
        sha = repo.commit(
            changes, branch, "\n".join(filter(None, map(header["value"].get, ("summary", "description"))))
        )
        return {"commitOid": sha, "commitUrl": f"{self.server.url}/{repo_id}/commit/{sha}"}

    def _branch(self, method, repo_id, branch):
        repo, head = self._repo(repo_id, "main" if method == "POST" else branch)
        if method == "POST":
            if branch in repo.branches:
                raise _RefusalError(409, message="Reference already exists")
            repo.branches[branch] = head
        else:
            del repo.branches[branch]
        return {}

    def _refs(self, repo_id):
        heads = self._repo(repo_id)[0].branches.items()
        branches = [{"name": name, "ref": f"refs/heads/{name}", "targetCommit": sha} for name, sha in heads]
        return {"branches": branches, "converts": [], "tags": []}

    def _info(self, repo_id, revision):
        repo, sha = self._repo(repo_id, revision)
        siblings = [{"rfilename": name} for name in repo.files(sha)]
        return {"id": repo_id, "sha": sha, "private": repo.private, "siblings": siblings}

    def _tree(self, repo_id, revision):
        listing = []
        for name, content in self._repo(repo_id, revision)[0].files(revision).items():
            entry = {"type": "file", "path": name, "size": len(content), "oid": _git_oid(content)}
            if name.endswith(_LARGE):  # git holds only a pointer.
                entry |= {
                    "oid": "0" * 40,
                    "lfs": {"oid": _oid(name, content), "size": len(content), "pointerSize": 130},
                }
            if "/" not in name or "recursive=true" in self.path.lower():
                listing.append(entry)
        return listing

    def _resolve(self, repo_id, revision, name):
        repo, sha = self._repo(repo_id, revision)
        if repo.gated:
            raise _RefusalError(403, "GatedRepo")
        if (content := repo.files(sha).get(name)) is None:
            raise _RefusalError(404, "EntryNotFound")
        return 200, content, {"X-Repo-Commit": sha, "ETag": f'"{_oid(name, content)}"'}
