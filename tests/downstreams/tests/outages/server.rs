//! Servers on loopback: real ones as child processes, and scripted ones.

use std::net::SocketAddr;
use std::os::unix::fs::{MetadataExt, chown};
use std::process::Stdio;
use std::time::Duration;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket};
use tokio::process::{Child, Command};

use crate::DEADLINE;

/// Postgres refuses to run as root.
const NOBODY: u32 = 65_534;

pub struct Server {
    pub port: u16,
    command: Command,
    /// What it logs once it takes requests.
    ready: &'static str,
    child: Option<Child>,
    /// Bound and not listening, so that the port is refused, and is not given to another test, while the server is down.
    _port: TcpSocket,
    _data: TempDir,
}

impl Server {
    pub async fn postgres() -> Self {
        let data = TempDir::new().unwrap();
        let is_root = data.path().metadata().unwrap().uid() == 0;
        let command = |program| {
            let mut command = Command::new(program);
            if is_root {
                chown(&data, Some(NOBODY), Some(NOBODY)).unwrap();
                command.uid(NOBODY).gid(NOBODY);
            }
            command.current_dir(&data).env("LC_ALL", "C").arg("-D").arg(data.path());
            command
        };
        let made = command("initdb").args(["--no-sync", "--auth=trust", "--username=klamm"]).output().await.unwrap();
        assert!(made.status.success(), "{made:?}");
        let mut postgres = command("postgres");
        postgres.args(["-F", "-h", "127.0.0.1", "-k", "", "-N", "12", "-p"]);
        Self::launch(postgres, "ready to accept connections", data).await
    }

    pub async fn redis() -> Self {
        let data = TempDir::new().unwrap();
        let mut redis = Command::new("redis-server");
        redis.current_dir(&data).args(["--bind", "127.0.0.1", "--save", "", "--logfile", "/dev/stderr", "--port"]);
        Self::launch(redis, "Ready to accept connections", data).await
    }

    async fn launch(mut command: Command, ready: &'static str, data: TempDir) -> Self {
        let socket = unused_port();
        let port = socket.local_addr().unwrap().port();
        command.arg(port.to_string()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut server = Self { port, command, ready, child: None, _port: socket, _data: data };
        server.start().await;
        server
    }

    pub async fn start(&mut self) {
        let child = self.child.insert(self.command.spawn().unwrap());
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let mut log = String::new();
        while !log.contains(self.ready) {
            let line = tokio::time::timeout(DEADLINE, lines.next_line()).await.unwrap().unwrap();
            log += &line.unwrap_or_else(|| panic!("the server ended: {log}"));
        }
        tokio::spawn(async move { while let Ok(Some(_)) = lines.next_line().await {} });
    }

    /// As a service manager does: Postgres ends each session with an error, and Redis closes its connections.
    pub async fn stop(&mut self) {
        let mut child = self.child.take().unwrap();
        let sent = Command::new("kill").args(["-INT", &child.id().unwrap().to_string()]).status().await.unwrap();
        assert!(sent.success());
        tokio::time::timeout(DEADLINE, child.wait()).await.unwrap().unwrap();
    }
}

/// A port that refuses connections for as long as this is kept, unless a server listens on it too.
pub fn unused_port() -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    socket
}

/// Reads what a client first sends, writes `answer`, and closes. With `None` it never answers.
pub async fn scripted(answer: Option<String>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let answer = answer.clone();
            tokio::spawn(async move {
                let mut buffer = [0; 16 << 10];
                // A request can come in pieces, and a socket that closes with some unread is reset.
                while let Ok(Ok(1..)) = tokio::time::timeout(Duration::from_millis(100), socket.read(&mut buffer)).await
                {
                }
                match answer {
                    Some(answer) => socket.write_all(answer.as_bytes()).await,
                    None => std::future::pending().await,
                }
            });
        }
    });
    address
}

/// A server that gives each request this HTTP answer.
pub async fn answering(status: u16, headers: &str, body: &str) -> SocketAddr {
    let length = body.len();
    scripted(Some(format!(
        "HTTP/1.1 {status} X\r\n{headers}connection: close\r\ncontent-length: {length}\r\n\r\n{body}"
    )))
    .await
}
