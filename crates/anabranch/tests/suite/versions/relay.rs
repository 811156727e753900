//! Stands between the program and MinIO. It can hold a request back, and can mock a rule of Amazon
//! S3 that MinIO lacks.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, mpsc};

/// Which of two uploads to one key the store keeps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Winner {
    /// MinIO's own rule.
    CompletedLast,
    /// Amazon's. An upload that began before the last write or deletion of its key is completed
    /// with no effect.
    BegunLast,
}

pub struct Relay {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// The first line of each request so far. A request's index here is its time.
    requests: Vec<String>,
    /// By id, when each upload began.
    begun: HashMap<String, usize>,
    /// By path, when the upload began that each key holds, or when the key was deleted.
    written: HashMap<String, usize>,
    gate: Option<Gate>,
}

struct Gate {
    /// What the first line of the request must hold.
    parts: Vec<&'static str>,
    arrived: mpsc::Sender<Held>,
}

/// A request that waits. Dropping this cuts its connection.
pub struct Held(mpsc::Sender<()>);

impl Held {
    pub fn release(self) {
        self.0.send(()).unwrap();
    }
}

impl Relay {
    pub fn new(store: u16, winner: Winner) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self {
            port: listener.local_addr().unwrap().port(),
            state: Arc::default(),
        };
        let state = relay.state.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let state = state.clone();
                std::thread::spawn(move || serve(client, store, winner, &state).ok());
            }
        });
        relay
    }

    /// Holds the next request whose first line has all of `parts`.
    pub fn hold(&self, parts: &[&'static str]) -> mpsc::Receiver<Held> {
        let (arrived, held) = mpsc::channel();
        self.state.lock().unwrap().gate = Some(Gate {
            parts: parts.to_vec(),
            arrived,
        });
        held
    }

    /// How many requests have had all of `parts` in their first line.
    pub fn count(&self, parts: &[&str]) -> usize {
        self.state
            .lock()
            .unwrap()
            .requests
            .iter()
            .filter(|line| has_all(line, parts))
            .count()
    }
}

fn has_all(line: &str, parts: &[&str]) -> bool {
    parts.iter().all(|part| line.contains(part))
}

fn elements<'a>(xml: &'a str, name: &str) -> Vec<&'a str> {
    xml.split(&format!("<{name}>"))
        .skip(1)
        .filter_map(|rest| rest.split('<').next())
        .collect()
}

/// Answers one request, and closes the connection.
fn serve(
    mut client: TcpStream,
    store: u16,
    winner: Winner,
    state: &Mutex<State>,
) -> io::Result<()> {
    let mut reader = BufReader::new(client.try_clone()?);
    let head: Vec<String> = reader
        .by_ref()
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let Some(line) = head.first() else {
        return Ok(());
    };
    let length = head.iter().find_map(|field| {
        field
            .to_lowercase()
            .strip_prefix("content-length: ")?
            .parse()
            .ok()
    });
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;

    let gate = state
        .lock()
        .unwrap()
        .gate
        .take_if(|gate| has_all(line, &gate.parts));
    if let Some(gate) = gate {
        let (release, released) = mpsc::channel();
        gate.arrived.send(Held(release)).unwrap();
        released.recv().map_err(io::Error::other)?;
    }
    let target = line.split(' ').nth(1).unwrap().replace("%3D", "=");
    let (path, query) = target.split_once('?').unwrap_or((&target, ""));
    let is_post = line.starts_with("POST");

    let mut known = state.lock().unwrap();
    let now = known.requests.len();
    known.requests.push(line.clone());
    if let Some(id) = query.strip_prefix("uploadId=").filter(|_| is_post) {
        let begun = known.begun[id];
        if winner == Winner::BegunLast
            && known
                .written
                .get(path)
                .is_some_and(|written| *written > begun)
        {
            let xml = "<CompleteMultipartUploadResult><ETag>\"overtaken-1\"</ETag></CompleteMultipartUploadResult>";
            return write!(
                client,
                "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{xml}",
                xml.len()
            );
        }
        known.written.insert(path.to_owned(), begun);
    } else if is_post && query.starts_with("delete") {
        let keys = String::from_utf8_lossy(&body);
        known.written.extend(
            elements(&keys, "Key")
                .into_iter()
                .map(|key| (format!("/lake/{key}"), now)),
        );
    }
    drop(known);

    let mut upstream = TcpStream::connect(("127.0.0.1", store))?;
    upstream.write_all(
        &[
            (head.join("\r\n") + "\r\nConnection: close\r\n\r\n").as_bytes(),
            &body,
        ]
        .concat(),
    )?;
    let mut answer = Vec::new();
    upstream.read_to_end(&mut answer)?;
    if is_post && query.starts_with("uploads") {
        let id = elements(&String::from_utf8_lossy(&answer), "UploadId")[0].to_owned();
        state.lock().unwrap().begun.insert(id, now);
    }
    client.write_all(&answer)
}
