//! Keeps the simulated Redis honest: it must answer as a real one does.

use std::collections::BTreeSet;

use ::redis::{Value, parse_redis_value};
use bytes::Bytes;
use test_support::Server;

use super::commands::{Commands, number};
use super::scripts::Scripts;
use super::{Redis, Reply};
use crate::simulation::process::simulate;
use crate::simulation::random::{Scenario, run};

/// Lives are stretched to whole multiples of this, so that nothing expires while the real server works.
const HOUR: i64 = 3_600_000;

const MOST_COMMANDS: usize = 3000;

#[test]
fn the_commands_of_random_runs_get_the_same_replies() {
    let server = Server::start();
    let mut real = server.connect().unwrap();
    let mut verbs = BTreeSet::new();
    for seed in 0..8 {
        server.run(&["FLUSHALL"]);
        let mut model = Commands::default();
        for words in commands_of(seed)
            .into_iter()
            .take(MOST_COMMANDS)
            .map(with_a_long_life)
        {
            let replies = [to_value(&model.run(&words)), ask(&mut real, &words)];
            let [ours, theirs] = replies.map(|reply| without_time(&words[0], reply));
            assert_eq!(ours, theirs, "{words:?}");
            verbs.insert(String::from_utf8_lossy(&words[0]).into_owned());
        }
    }
    let all = "DEL EXISTS GET GETRANGE MGET PEXPIRE PTTL PUBLISH SET TIME";
    assert_eq!(Vec::from_iter(verbs).join(" "), all);
}

#[test]
fn values_pass_in_and_out_of_lua_in_the_same_way() {
    let server = Server::start();
    let mut real = server.connect().unwrap();
    let model = Scripts::new(Default::default());
    for script in [
        "return { 1, 2.9, 'a', true, false, { 'b' }, nil, 'cut off' }",
        "return { redis.call('GET', KEYS[1]) == false, redis.call('MGET', KEYS[1])[1] == false }",
        "return { redis.call('SET', KEYS[1], 1800000000000, 'PX', 3600000), redis.call('GET', KEYS[1]) }",
        "return { redis.pcall('SET', KEYS[1], 'b', 'NX', 'PX', '9') == false, type(redis.call('PTTL', KEYS[1])) }",
        "return string.format('%d %08x %.0f', 1800000000123, '1800000000', ARGV[1] + 0)",
    ] {
        let words = ["EVAL", script, "1", "key", "7"].map(Bytes::from);
        assert_eq!(
            to_value(&model.run(&words)),
            ask(&mut real, &words),
            "{script}"
        );
    }
}

fn commands_of(seed: u64) -> Vec<Vec<Bytes>> {
    simulate(seed, async {
        let redis = Redis::start();
        redis.0.commands.borrow_mut().log = Some(Vec::new());
        run(&redis, Scenario::draw()).await;
        redis.0.commands.borrow_mut().log.take().unwrap()
    })
}

fn with_a_long_life(mut words: Vec<Bytes>) -> Vec<Bytes> {
    if let [.., before, life] = &words[..]
        && (words[0] == "PEXPIRE" || before == "PX")
    {
        let life = (HOUR * number(life).min(HOUR)).to_string();
        words.splice(words.len() - 1.., [life.into()]);
    }
    words
}

fn without_time(verb: &[u8], reply: Value) -> Value {
    match (verb, reply) {
        (b"PTTL", Value::Int(life @ 0..)) => Value::Int((life + HOUR / 2) / HOUR),
        (b"TIME", Value::Array(parts)) => Value::Int(parts.len() as i64),
        (_, reply) => reply,
    }
}

fn ask(server: &mut ::redis::Connection, words: &[Bytes]) -> Value {
    let words = Vec::from_iter(words.iter().map(|word| &word[..]));
    ::redis::Cmd::new().arg(words).query(server).unwrap()
}

fn to_value(reply: &Reply) -> Value {
    parse_redis_value(&reply.to_bytes()).unwrap()
}
