"""A TCP proxy on loopback, to stand for the network, or for an address that can be pointed elsewhere."""

import contextlib
import select
import socket
import threading


class Link:
    def __init__(self, client, server):
        self.client, self.server = client, server
        # A stalled link passes nothing on, not even that one of its ends has closed.
        self.stalled = False
        self.loses_answer = False

    def close(self):
        self.client.close()
        self.server.close()


class Proxy:
    def __init__(self, target_port):
        self.target_port = target_port
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.links = []
        self.accepting = True
        self.closing = False
        # Called with each link and what its client sends, before that is passed on.
        self.watch = lambda link, data: None
        self.thread = threading.Thread(target=self._serve)

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.closing = True
        self.thread.join()
        for each in (self.listener, *self.links):
            each.close()

    def stall(self):
        self.accepting = False
        for link in list(self.links):
            link.stalled = True

    def hang_up(self):
        """Ends the stalled connections, as TCP's own timeouts would in the end."""
        for link in [link for link in self.links if link.stalled]:
            link.server.shutdown(socket.SHUT_RDWR)

    def resume(self):
        self.accepting = True
        for link in list(self.links):
            link.stalled = False

    def _serve(self):
        while not self.closing:
            ends = {
                end: link for link in self.links if not link.stalled for end in (link.client, link.server)
            }
            for end in select.select([*ends, *[self.listener] * self.accepting], [], [], 0.02)[0]:
                if end is self.listener:
                    self._accept()
                elif ends[end] in self.links and not ends[end].stalled:
                    self._forward(ends[end], end)

    def _accept(self):
        client, _ = self.listener.accept()
        try:
            server = socket.create_connection(("127.0.0.1", self.target_port), timeout=10)
        except OSError:
            client.close()
            return
        for end in (client, server):
            end.settimeout(10)
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        link = Link(client, server)
        self.links.append(link)
        link.stalled = not self.accepting

    def _forward(self, link, source):
        with contextlib.suppress(OSError):
            data = source.recv(65536)
            if data and source is link.client:
                self.watch(link, data)
                return link.server.sendall(data)
            if data and not link.loses_answer:
                return link.client.sendall(data)
        self.links.remove(link)
        link.close()
