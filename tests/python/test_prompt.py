"""The prompt on a real terminal: Ctrl-C and the history."""

import os
import select

import pytest

pty = pytest.importorskip("pty")


class Terminal:
    def __init__(self, home):
        self.process, self.screen = pty.fork()
        if self.process == 0:
            binary = os.environ["TICKWRIGHT"]
            os.execve(binary, [binary, "repl"], {"HOME": str(home), "TERM": "xterm"})
        self.unread = ""

    def expect(self, text):
        while text not in self.unread:
            assert select.select([self.screen], [], [], 60)[0], f"no {text!r} in {self.unread!r}"
            self.unread += os.read(self.screen, 4096).decode(errors="replace")
        self.unread = self.unread.partition(text)[2]

    def enter(self, keys):
        self.expect("tickwright> ")
        os.write(self.screen, keys.encode() + b"\r")
        self.expect("\n")

    def quit(self):
        self.enter("quit")
        assert os.waitpid(self.process, 0)[1] == 0


def test_ctrl_c_keeps_the_prompt_and_history_outlives_it(tmp_path):
    terminal = Terminal(tmp_path)
    terminal.enter("mod UP is pr NAT . sort S . op c : Nat -> S . rl c(N:Nat) => c(s N:Nat) . endm")
    terminal.enter("rew c(0) .")
    terminal.expect("rewrite in UP")
    os.write(terminal.screen, b"\x03")
    terminal.expect("interrupted")
    terminal.enter("red c(20 + 22) .")
    terminal.expect("result S: c(42)")
    terminal.quit()

    terminal = Terminal(tmp_path)
    terminal.enter("fmod C is pr NAT . op c : Nat -> Bool . endfm")
    terminal.enter("\x1b[A" * 3)
    terminal.expect("result Bool: c(42)")
    terminal.quit()
