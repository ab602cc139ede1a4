//! The server in the sample pods of real nodes. `rustc` alone builds it, so it uses only the standard library.
//!
//! `berth-sample [PORT…]` serves each port over TCP and UDP, in both IP families. It answers a line or a datagram
//! with `NAMESPACE/POD PEER`, followed by what it was sent. A line that starts an HTTP request gets:
//!
//! | Path | Answer |
//! |---|---|
//! | `/healthz` | 200, or 503 from a request for `/fail` until one for `/recover` |
//! | `/endpoints` | the file `/etc/berth/endpoints` |
//! | `/bytes/N` | N zeros |
//! | any other | `NAMESPACE/POD PEER` |
//!
//! `berth-sample ask ADDRESS` prints the answer of another sample over TCP, and fails after two seconds without one.
//! `berth-sample pause` only waits, as the first process of every pod does.

use std::error::Error;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, fs, thread};

/// Those of the project's examples.
const DEFAULT_PORTS: [u16; 3] = [5432, 7777, 8080];
const LONGEST_MESSAGE: usize = 2048;

static IS_HEALTHY: AtomicBool = AtomicBool::new(true);
static POD: LazyLock<String> = LazyLock::new(|| {
    let namespace = fs::read_to_string("/var/run/secrets/kubernetes.io/serviceaccount/namespace");
    format!("{}/{}", namespace.unwrap_or_default(), env::var("HOSTNAME").unwrap_or_default())
});

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = env::args().skip(1).collect();
    let ports: Vec<u16> = match args.as_slice() {
        [] => DEFAULT_PORTS.into(),
        [only] if only == "pause" => Vec::new(),
        [verb, address] if verb == "ask" => return Ok(ask(address.parse()?)?),
        given => given.iter().map(|port| port.parse()).collect::<Result<_, _>>()?,
    };
    for port in ports {
        let listener = TcpListener::bind((Ipv6Addr::UNSPECIFIED, port))?;
        let socket = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, port))?;
        thread::spawn(move || serve_tcp(&listener));
        thread::spawn(move || serve_udp(&socket));
    }
    loop {
        thread::park();
    }
}

fn answer(peer: SocketAddr, message: &str) -> String {
    let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
    format!("{} {peer} {}", *POD, message.trim()).trim_end().to_owned() + "\n"
}

fn serve_udp(socket: &UdpSocket) {
    let mut buffer = [0; LONGEST_MESSAGE];
    loop {
        if let Ok((length, peer)) = socket.recv_from(&mut buffer) {
            let reply = answer(peer, &String::from_utf8_lossy(&buffer[..length]));
            // The client counts it as lost.
            let _ = socket.send_to(reply.as_bytes(), peer);
        }
    }
}

fn serve_tcp(listener: &TcpListener) {
    for stream in listener.incoming().flatten() {
        thread::spawn(move || converse(&stream));
    }
}

fn converse(mut stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let peer = stream.peer_addr()?;
    let mut reader = BufReader::new(stream);
    while let Some(line) = read_line(&mut reader)? {
        if let [_method, path, "HTTP/1.0" | "HTTP/1.1"] = line.split_whitespace().collect::<Vec<_>>()[..] {
            while read_line(&mut reader)?.is_some_and(|header| !header.trim().is_empty()) {}
            return respond(stream, peer, path);
        }
        stream.write_all(answer(peer, &line).as_bytes())?;
    }
    Ok(())
}

fn read_line(reader: &mut impl BufRead) -> io::Result<Option<String>> {
    let mut line = String::new();
    let length = reader.take(LONGEST_MESSAGE as u64).read_line(&mut line)?;
    Ok((length > 0).then_some(line))
}

fn respond(mut stream: &TcpStream, peer: SocketAddr, path: &str) -> io::Result<()> {
    let head = |status: &str, length: usize| {
        format!("HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n")
    };
    if let Some(length) = path.strip_prefix("/bytes/").and_then(|length| length.parse().ok()) {
        stream.write_all(head("200 OK", length).as_bytes())?;
        return write_zeros(stream, length);
    }
    if path == "/fail" || path == "/recover" {
        IS_HEALTHY.store(path == "/recover", Ordering::Relaxed);
    }
    let (status, body) = match path {
        "/healthz" if !IS_HEALTHY.load(Ordering::Relaxed) => ("503 Service Unavailable", String::new()),
        "/endpoints" => match fs::read_to_string("/etc/berth/endpoints") {
            Ok(endpoints) => ("200 OK", endpoints),
            Err(error) => ("404 Not Found", error.to_string()),
        },
        _ => ("200 OK", answer(peer, "")),
    };
    stream.write_all((head(status, body.len()) + &body).as_bytes())
}

fn write_zeros(mut stream: &TcpStream, mut left: usize) -> io::Result<()> {
    let zeros = vec![0; 1 << 17];
    while left > 0 {
        let length = left.min(zeros.len());
        stream.write_all(&zeros[..length])?;
        left -= length;
    }
    Ok(())
}

fn ask(address: SocketAddr) -> io::Result<()> {
    const PATIENCE: Duration = Duration::from_secs(2);
    let mut stream = TcpStream::connect_timeout(&address, PATIENCE)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(b"who\n")?;
    let mut answer = String::new();
    BufReader::new(stream).read_line(&mut answer)?;
    io::stdout().write_all(answer.as_bytes())
}
