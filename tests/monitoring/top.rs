//! `latchdb top`, into a pipe and on a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};

use latchdb_testkit::{Server, ServerBuilder, run_command, wait_until};
use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::{LATCHDB, cause_conflict, wait_for_info};

fn build_top_command(servers: &[&Server]) -> Command {
    let mut command = Command::new(LATCHDB);
    command.args(["top", "--interval", "100ms"]).env("TERM", "xterm");
    for server in servers {
        command.args(["--url", &format!("redis://127.0.0.1:{}", server.port())]);
    }
    command
}

/// `top` running on its own pseudo-terminal.
struct Session {
    process: Child,
    pty_master: File,
    pty_slave: File,
    screen: Arc<Mutex<vt100::Parser>>,
}

impl Session {
    fn start(mut command: Command) -> Self {
        let pty_master = File::from(pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap());
        pty::grantpt(&pty_master).and_then(|()| pty::unlockpt(&pty_master)).unwrap();
        let path = pty::ptsname(&pty_master, Vec::new()).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let pty_slave = File::from(rustix::fs::open(path, flags, Mode::empty()).unwrap());
        let size = Winsize { ws_row: 60, ws_col: 250, ws_xpixel: 0, ws_ypixel: 0 };
        tcsetwinsize(&pty_slave, size).unwrap();
        command.stdin(pty_slave.try_clone().unwrap()).stdout(pty_slave.try_clone().unwrap());
        let screen = Arc::new(Mutex::new(vt100::Parser::new(size.ws_row, size.ws_col, 0)));
        let (mut output, parser) = (pty_master.try_clone().unwrap(), Arc::clone(&screen));
        std::thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(len @ 1..) = output.read(&mut chunk) {
                parser.lock().unwrap().process(&chunk[..len]);
            }
        });
        Self { process: command.spawn().unwrap(), pty_master, pty_slave, screen }
    }

    fn screen_contains(&self, text: &str) -> bool {
        self.screen.lock().unwrap().screen().contents().contains(text)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        _ = (self.process.kill(), self.process.wait());
    }
}

#[test]
fn top_without_a_terminal_prints_one_frame_with_escaped_names() {
    let server = Server::latchdb(LATCHDB);
    let (mut client, mut waiter) = (server.connect(), server.connect());
    let token = client.call(r#"LOCK.ACQUIRE "job\x1b[2J" "ann\r\n" 600000"#).items()[0].integer();
    client.call(&format!(r#"LOCK.RENEW "job\x1b[2J" {token} 700000"#));
    waiter.send(r#"LOCK.ACQUIRE "job\x1b[2J" bob 1000 WAIT FOREVER"#);
    wait_for_info(&mut client, "lock_waiters", "1");
    cause_conflict(&mut client, r#""stock\xff""#, r#""stock\xff""#);
    client.assert_reply("TX.RESERVE order CREDIT sold 1", "1");

    let frame = run_command(&mut build_top_command(&[&server])).assert_success();
    assert!(frame.replace('\n', "").chars().all(|character| !character.is_control()));
    assert!(frame.contains("pending reservations 1, oldest "), "{frame}");
    let row = |name| -> Vec<_> {
        let line = frame.lines().find(|line| line.contains(name));
        line.unwrap_or_else(|| panic!("no {name} in\n{frame}")).split_whitespace().collect()
    };
    assert_eq!(row("job")[1..5], [r"job\u{1b}[2J", r"ann\r\n", "exclusive", "1"]);
    assert_eq!(row("job")[7..9], ["1", "1"], "its renewals and its queue");
    assert_eq!(row("stock")[1..5], [r"stock\xff", "0", "0", "1"]);
}

#[test]
fn top_fails_over_survives_the_last_server_and_restores_the_terminal() {
    let mut servers = [(); 2].map(|()| ServerBuilder::latchdb(LATCHDB).start());
    servers[0].connect().call("LOCK.ACQUIRE on-the-first ann 600000");
    servers[1].connect().call("LOCK.ACQUIRE on-the-second bob 600000");
    let mut session = Session::start(build_top_command(&[&servers[0], &servers[1]]));
    wait_until("top shows the first server", || session.screen_contains("on-the-first"));
    servers[0].kill();
    wait_until("top shows the second server", || {
        session.screen_contains("on-the-second") && !session.screen_contains("No reply")
    });
    servers[1].signal(latchdb_testkit::Signal::STOP);
    wait_until("top shows the disconnection", || {
        session.screen_contains("No reply") && session.screen_contains("on-the-second")
    });

    session.pty_master.write_all(b"q").unwrap();
    wait_until("top has exited", || session.process.try_wait().unwrap().is_some());
    assert!(session.process.wait().unwrap().success());
    assert!(tcgetattr(&session.pty_slave).unwrap().local_modes.contains(LocalModes::ICANON));
    wait_until("top has left the alternate screen", || {
        !session.screen.lock().unwrap().screen().alternate_screen()
    });
}
