//! A server whose scripts run in Lua 5.4, as those of Dragonfly and Garnet do.
//!
//! A real interpreter runs them, and a real Redis their commands and all others. One lock keeps each script atomic.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::sync::{Arc, Weak};
use std::thread;

use parking_lot::Mutex;

use crate::proxy::frame::Frame;
use crate::{Server, free_port};

pub struct Lua54 {
    port: u16,
    _engine: Arc<Mutex<Engine>>,
}

/// The interpreter ends when its input is closed.
struct Engine {
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    sources: HashMap<Vec<u8>, Vec<u8>>,
}

impl Lua54 {
    pub fn before(server: &Server) -> Self {
        let mut lua = Command::new("lua5.4")
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/src/lua54/engine.lua"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("lua5.4 is on the PATH: run scripts/test");
        let engine = Arc::new(Mutex::new(Engine {
            input: lua.stdin.take().expect("a pipe"),
            output: BufReader::new(lua.stdout.take().expect("a pipe")),
            sources: HashMap::new(),
        }));
        thread::spawn(move || lua.wait());

        let port = free_port();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).expect("the port is free");
        let (shared, upstream) = (Arc::downgrade(&engine), server.port());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let engine = shared.clone();
                thread::spawn(move || serve(client, upstream, &engine));
            }
        });
        Self {
            port,
            _engine: engine,
        }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}/", self.port)
    }
}

fn serve(mut client: TcpStream, upstream: u16, engine: &Weak<Mutex<Engine>>) -> io::Result<()> {
    let mut server = BufReader::new(TcpStream::connect((Ipv4Addr::LOCALHOST, upstream))?);
    let mut requests = BufReader::new(client.try_clone()?);
    client.set_nodelay(true)?;
    loop {
        let request = Frame::read(&mut requests)?;
        if request.words[0] == b"SUBSCRIBE" {
            server.get_mut().write_all(&request.bytes)?;
            return pass_through(requests, server);
        }
        let engine = engine.upgrade().ok_or(io::ErrorKind::ConnectionAborted)?;
        let reply = engine.lock().run(request, &mut server)?;
        client.write_all(&reply)?;
    }
}

fn pass_through(
    mut requests: BufReader<TcpStream>,
    mut replies: BufReader<TcpStream>,
) -> io::Result<()> {
    let mut client = requests.get_ref().try_clone()?;
    let mut server = replies.get_ref().try_clone()?;
    thread::spawn(move || io::copy(&mut replies, &mut client));
    _ = io::copy(&mut requests, &mut server);
    server.shutdown(Shutdown::Both)
}

impl Engine {
    fn run(
        &mut self,
        Frame { bytes, mut words }: Frame,
        server: &mut BufReader<TcpStream>,
    ) -> io::Result<Vec<u8>> {
        let mut ask_server = |command: &[u8]| {
            server.get_mut().write_all(command)?;
            next(server)
        };
        match &*words[0] {
            b"EVAL" => {
                let script = redis::Script::new(&String::from_utf8_lossy(&words[1]));
                self.sources
                    .insert(script.get_hash().into(), words[1].clone());
            }
            b"EVALSHA" => match self.sources.get(&words[1]) {
                Some(source) => words[1].clone_from(source),
                None => return Ok("-NOSCRIPT No matching script\r\n".into()),
            },
            _ => return ask_server(&bytes),
        }
        self.input
            .write_all(&redis::Cmd::new().arg(words).get_packed_command())?;
        while next(&mut self.output)? == b"+call\r\n" {
            self.input
                .write_all(&ask_server(&next(&mut self.output)?)?)?;
        }
        next(&mut self.output)
    }
}

fn next(stream: &mut impl BufRead) -> io::Result<Vec<u8>> {
    Frame::read(stream).map(|frame| frame.bytes)
}
