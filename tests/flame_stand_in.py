"""A stand-in for Flame's servers, behind the real SDK on both sides: one worker a session, one task at a time."""

import contextlib
import itertools
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor

import grpc
from flamepy.core.types import SessionState, TaskState
from flamepy.proto import frontend_pb2_grpc, shim_pb2, shim_pb2_grpc
from flamepy.proto import types_pb2 as types


class Frontend(frontend_pb2_grpc.FrontendServicer):
    def __init__(self, folder):
        self.folder, self.applications, self.sessions, self.tasks = folder, {}, {}, {}
        self.numbers = itertools.count()

    def RegisterApplication(self, request, context):
        self.applications[request.name] = request.application
        return types.Result()

    def UnregisterApplication(self, request, context):
        del self.applications[request.name]
        return types.Result()

    def ListApplication(self, request, context):
        listed = [
            types.Application(metadata=types.Metadata(name=name), spec=spec) for name, spec in self.applications.items()
        ]
        return types.ApplicationList(applications=listed)

    def ListNodes(self, request, context):
        return types.NodeList(nodes=[types.Node()])

    def ListSession(self, request, context):
        return types.SessionList(sessions=[self._session(name) for name in self.sessions])

    def CreateSession(self, request, context):
        assert request.session.min_instances == request.session.max_instances == 1
        application, path = self.applications[request.session.application], f"{self.folder}/{next(self.numbers)}"
        worker = subprocess.Popen(
            [application.command, *application.arguments], env={**os.environ, "FLAME_INSTANCE_ENDPOINT": path}
        )
        instance = shim_pb2_grpc.InstanceStub(grpc.insecure_channel(f"unix://{path}"))
        instance.OnSessionEnter(shim_pb2.SessionContext(session_id=request.session_id), wait_for_ready=True, timeout=60)
        self.sessions[request.session_id] = (worker, instance)
        return self._session(request.session_id)

    def CloseSession(self, request, context):
        worker, instance = self.sessions.pop(request.session_id)
        with contextlib.suppress(grpc.RpcError):
            instance.OnSessionLeave(types.EmptyRequest())
        worker.kill()
        worker.wait()
        return self._session(request.session_id, SessionState.CLOSED)

    def CreateTask(self, request, context):
        self.tasks[name := str(next(self.numbers))] = request.task.input
        return types.Task(metadata=types.Metadata(id=name))

    def WatchTask(self, request, context):
        call = shim_pb2.TaskContext(
            task_id=request.task_id, session_id=request.session_id, input=self.tasks.pop(request.task_id)
        )
        try:
            result = self.sessions[request.session_id][1].OnTaskInvoke(call)
        except grpc.RpcError:
            result = types.TaskResult(return_code=-1)
        state = TaskState.FAILED if result.return_code else TaskState.SUCCEED
        yield types.Task(spec=types.TaskSpec(output=result.output), status=types.TaskStatus(state=state.value))

    @staticmethod
    def _session(name, state=SessionState.OPEN):
        return types.Session(metadata=types.Metadata(id=name), status=types.SessionStatus(state=state.value))


@contextlib.contextmanager
def flame_endpoint():
    """The real cluster if one is configured, and otherwise the stand-in. Both refuse messages above 4 MiB."""
    if real := os.environ.get("FLAME_ENDPOINT"):
        yield real
        return
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        server, frontend = grpc.server(ThreadPoolExecutor(16)), Frontend(folder)
        frontend_pb2_grpc.add_FrontendServicer_to_server(frontend, server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield f"http://127.0.0.1:{port}"
        finally:
            server.stop(0)
            for worker, _ in frontend.sessions.values():
                worker.kill()
