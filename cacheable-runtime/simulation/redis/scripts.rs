//! `EVAL` and `EVALSHA`, on Lua 5.1 as in Redis.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;
use mlua::{Function, Lua, Table, Value, Variadic};

use super::Reply;
use super::commands::{Commands, number};
use crate::table::HashMap;

/// `call` raises the error that `pcall` returns.
const CALL: &str = "
function redis.call(...)
  local reply = redis.pcall(...)
  if type(reply) == 'table' and reply.err then error(reply.err, 0) end
  return reply
end";

pub(super) struct Scripts {
    lua: Lua,
    by_hash: RefCell<HashMap<Bytes, Function>>,
}

impl Scripts {
    pub(super) fn new(commands: Rc<RefCell<Commands>>) -> Self {
        let lua = Lua::new();
        let pcall = move |lua: &Lua, words: Variadic<mlua::LuaString>| {
            let words = Vec::from_iter(
                words
                    .iter()
                    .map(|word| Bytes::copy_from_slice(&word.as_bytes())),
            );
            to_lua(lua, commands.borrow_mut().run(&words))
        };
        let redis = lua.create_table_from([("pcall", lua.create_function(pcall).unwrap())]);
        lua.globals().set("redis", redis.unwrap()).unwrap();
        lua.load(CALL).exec().unwrap();
        let by_hash = RefCell::default();
        Self { lua, by_hash }
    }

    pub(super) fn forget_all(&self) {
        self.by_hash.take();
    }

    pub(super) fn can_run(&self, words: &[Bytes]) -> bool {
        words[0] != "EVALSHA" || self.by_hash.borrow().contains_key(&words[1])
    }

    pub(super) fn run(&self, words: &[Bytes]) -> Reply {
        let script = self.compiled(&words[1]);
        let (keys, arguments) = words[3..].split_at(number(&words[2]) as usize);
        for (name, words) in [("KEYS", keys), ("ARGV", arguments)] {
            let strings = words
                .iter()
                .map(|word| self.lua.create_string(word).unwrap());
            let list = self.lua.create_sequence_from(strings).unwrap();
            self.lua.globals().raw_set(name, list).unwrap();
        }
        match script.call(()) {
            Ok(value) => from_lua(value),
            Err(mlua::Error::RuntimeError(error)) if error.starts_with("READONLY") => {
                Reply::Error(error.lines().take(1).collect())
            }
            Err(error) => panic!("a script has failed: {error}"),
        }
    }

    /// A script is also kept under its source, so that `EVAL` compiles it only once.
    fn compiled(&self, hash_or_source: &Bytes) -> Function {
        let mut known = self.by_hash.borrow_mut();
        if !known.contains_key(hash_or_source) {
            let source = str::from_utf8(hash_or_source).unwrap();
            let function = self.lua.load(source).into_function().unwrap();
            let hash = ::redis::Script::new(source).get_hash().to_owned();
            known.extend([
                (hash.into(), function.clone()),
                (hash_or_source.clone(), function),
            ]);
        }
        known[hash_or_source].clone()
    }
}

fn to_lua(lua: &Lua, reply: Reply) -> mlua::Result<Value> {
    Ok(match reply {
        Reply::Nil => Value::Boolean(false),
        Reply::Number(number) => Value::Number(number as f64),
        Reply::Text(text) => Value::String(lua.create_string(text)?),
        Reply::Status(status) => Value::Table(lua.create_table_from([("ok", status)])?),
        Reply::Error(error) => Value::Table(lua.create_table_from([("err", error)])?),
        Reply::List(items) => {
            let items = items.into_iter().map(|item| to_lua(lua, item));
            Value::Table(lua.create_sequence_from(items.collect::<Result<Vec<_>, _>>()?)?)
        }
    })
}

fn from_lua(value: Value) -> Reply {
    let field = |table: &Table, name| table.raw_get::<Option<String>>(name).unwrap();
    match value {
        Value::Boolean(true) => Reply::Number(1),
        Value::Integer(number) => Reply::Number(number),
        Value::Number(number) => Reply::Number(number as i64),
        Value::String(text) => Reply::text(text.as_bytes()),
        Value::Table(table) => match (field(&table, "err"), field(&table, "ok")) {
            (Some(error), _) => Reply::Error(error),
            (None, Some(status)) => Reply::Status(status),
            (None, None) => Reply::List(table.sequence_values().flatten().map(from_lua).collect()),
        },
        _ => Reply::Nil,
    }
}
