//! Other tests prove nothing if these faults do not really happen.

use std::net::TcpStream;
use std::thread;

use redis::{Commands, Connection};
use test_support::{Child, Proxy, Server, child, eventually};

fn connect(proxy: &Proxy) -> Connection {
    let client = redis::Client::open(proxy.url()).unwrap();
    client.get_connection().unwrap()
}

#[test]
fn a_restarted_server_is_empty() {
    let server = Server::with_args(["--requirepass", "secret"]);
    server.set("a", "1");
    server.freeze();
    server.thaw();
    assert_eq!(server.keys(), ["a"]);
    assert_eq!(server.command_count("SET"), 1);
    server.restart();
    assert_eq!(server.get("a"), None);
}

#[tokio::test]
async fn a_held_command_runs_only_once_released() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let hold = proxy.hold_command("SET");
    let mut connection = connect(&proxy);
    let client = thread::spawn(move || connection.set::<_, _, ()>("a", 1));
    hold.reached().await;
    assert_eq!(server.get("a"), None);
    hold.release();
    client.join().unwrap().unwrap();
    assert_eq!(server.keys(), ["a"]);
}

#[test]
fn a_command_whose_reply_is_lost_has_run() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let lost = proxy.lose_reply("SET");
    assert!(connect(&proxy).set::<_, _, ()>("a", 1).is_err());
    assert!(lost.is_reached());
    assert_eq!(server.keys(), ["a"]);
}

#[test]
fn a_pipeline_is_one_round_trip() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let mut connection = connect(&proxy);
    redis::pipe()
        .get("a")
        .get("b")
        .exec(&mut connection)
        .unwrap();
    connection.set::<_, _, ()>("a", 1).unwrap();
    assert_eq!((proxy.commands().len(), proxy.round_trips()), (3, 2));
}

#[tokio::test]
async fn a_server_does_not_outlive_a_killed_test() {
    if child::is_child() {
        let server = Server::start();
        child::send(server.address());
        child::receive().await;
        return;
    }
    let mut child = Child::spawn(&[]);
    let address = child.receive().await;
    assert!(TcpStream::connect(&address).is_ok());
    child.kill();
    eventually("the server ends", async || {
        TcpStream::connect(&address).is_err()
    })
    .await;
}
