//! A server that answers as a test tells it to, and a way to run the binary against it.

use std::collections::{HashMap, VecDeque};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;

pub const TRANSFER: &str = "ex transfer --chain 1 --to 0xa1 --amount 0.10";
pub const HASH: &str = "0xfeed";

#[derive(Clone, Debug)]
pub struct Request {
    /// Such as `GET /api/chains`, without the query.
    pub route: String,
    pub query: HashMap<String, String>,
    pub headers: HashMap<String, String>,
    pub body: Value,
    pub at: Instant,
}

impl Request {
    pub fn key(&self) -> &str {
        &self.headers["idempotency-key"]
    }
}

#[derive(Clone)]
pub enum Reply {
    Http {
        status: u16,
        headers: String,
        body: String,
    },
    /// Closes the connection without a word.
    Drop,
    /// Says nothing until the client goes away.
    Silence,
}

impl Reply {
    pub fn with_header(mut self, header: &str) -> Self {
        if let Self::Http { headers, .. } = &mut self {
            headers.push_str(&format!("{header}\r\n"));
        }
        self
    }
}

pub fn reply(status: u16, body: impl ToString) -> Reply {
    Reply::Http { status, headers: String::new(), body: body.to_string() }
}

pub fn refusal(status: u16, code: &str) -> Reply {
    reply(status, json!({"error": "refused", "code": code}))
}

/// The execution `e1` with this status and a receipt of each of these kinds.
pub fn execution(status: &str, receipts: &[&str]) -> Value {
    let receipt = |kind: &&str| json!({"hash": HASH, "receiptStatus": kind, "verified": *kind == "success"});
    let receipts: Vec<Value> = receipts.iter().map(receipt).collect();
    json!({"executionId": "e1", "status": status, "transactionHash": HASH, "receipts": receipts, "pollIntervalHint": 1})
}

pub fn paid() -> Value {
    execution("completed", &["success"])
}

/// `base` with the fields of `extra` put in.
pub fn with(mut base: Value, extra: Value) -> Value {
    base.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    base
}

type Handler = dyn FnMut(&Request) -> Reply + Send;

pub struct Server {
    pub url: String,
    /// The working and state folder of the commands that are run.
    pub home: TempDir,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    /// Gives these replies in order, and the last one from then on.
    pub fn scripted(replies: impl IntoIterator<Item = Reply>) -> Self {
        let mut replies: VecDeque<Reply> = replies.into_iter().collect();
        Self::answering(move |_| if replies.len() > 1 { replies.pop_front().unwrap() } else { replies[0].clone() })
    }

    pub fn answering(handler: impl FnMut(&Request) -> Reply + Send + 'static) -> Self {
        Self::on(TcpListener::bind("127.0.0.1:0").unwrap(), handler)
    }

    pub fn on(listener: TcpListener, handler: impl FnMut(&Request) -> Reply + Send + 'static) -> Self {
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let handler: Arc<Mutex<Handler>> = Arc::new(Mutex::new(handler));
        let log = requests.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (handler, log) = (handler.clone(), log.clone());
                std::thread::spawn(move || serve(&stream, &handler, &log));
            }
        });
        Self { url, home: TempDir::new().unwrap(), requests }
    }

    /// `line` is split on spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sendonce"));
        command.args(line.split(' ')).current_dir(self.home.path()).env_clear();
        command.env("SENDONCE_HOST", &self.url).env("SENDONCE_API_KEY", "kh_secret");
        command.env("XDG_STATE_HOME", self.home.path());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn start(&self, line: &str) -> Child {
        self.command(line).spawn().unwrap()
    }

    pub fn run(&self, line: &str) -> Run {
        finish(self.start(line))
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().clone()
    }

    pub fn routes(&self) -> Vec<String> {
        self.requests().into_iter().map(|request| request.route).collect()
    }

    /// The idempotency key of each write that had one. A dry run binds none.
    pub fn keys(&self) -> Vec<String> {
        self.requests()
            .iter()
            .filter(|request| request.body["simulate"] != true)
            .filter_map(|request| request.headers.get("idempotency-key").cloned())
            .collect()
    }

    pub fn await_requests(&self, number: usize) {
        let started = Instant::now();
        while self.requests.lock().len() < number {
            assert!(started.elapsed() < Duration::from_secs(120), "only these came: {:?}", self.routes());
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

fn serve(mut stream: &TcpStream, handler: &Mutex<Handler>, log: &Mutex<Vec<Request>>) -> Option<()> {
    let mut reader = BufReader::new(stream);
    loop {
        let request = read_request(&mut reader)?;
        let reply = handler.lock()(&request);
        log.lock().push(request);
        match reply {
            Reply::Http { status, headers, body } => {
                let text = format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\n{headers}\r\n{body}", body.len());
                stream.write_all(text.as_bytes()).ok()?;
            }
            Reply::Drop => return None,
            Reply::Silence => return reader.read_to_end(&mut Vec::new()).ok().map(drop),
        }
    }
}

fn read_request(reader: &mut impl BufRead) -> Option<Request> {
    let mut lines = reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = lines.next()?;
    let (method, rest) = first.split_once(' ')?;
    let url = url::Url::parse(&format!("http://127.0.0.1{}", rest.split_once(' ')?.0)).ok()?;
    let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
    let headers: HashMap<String, String> = lines.filter_map(header).collect();
    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body).ok()?;
    Some(Request {
        route: format!("{method} {}", url.path()),
        query: url.query_pairs().into_owned().collect(),
        headers,
        body: serde_json::from_slice(&body).unwrap_or_default(),
        at: Instant::now(),
    })
}

#[derive(Debug)]
pub struct Run {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn finish(child: Child) -> Run {
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Run { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

impl Run {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "no {text:?} in {self:#?}");
        self
    }

    #[track_caller]
    pub fn warns(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in {self:#?}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}
