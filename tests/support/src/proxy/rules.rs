//! What some hosted services refuse, for [`Proxy::enforce`](super::Proxy::enforce).

use super::Command;

/// Gives the error with which a command is answered, if it is not let through.
pub type Rule = fn(&Command) -> Option<&'static str>;

/// Changes a command's words on its way to the server.
pub type Rewrite = fn(&mut Command);

/// Redis Software and Cloud: `MGET` and `DEL` may cross slots, and a script may not. Their standard policy hashes a key by its
/// last pair of braces.
pub fn scripts_in_one_slot(command: &Command) -> Option<&'static str> {
    let mut tags = command.script_keys().map(hash_tag);
    let first = tags.next()?;
    tags.any(|tag| tag != first)
        .then_some("CROSSSLOT Keys in request don't hash to the same slot")
}

/// Tair's `script_check_enable`, which no script that passes a key to a function meets.
pub fn literal_script_keys(command: &Command) -> Option<&'static str> {
    let refusal = "ERR bad lua script for redis cluster, all the keys that the script uses should be passed using the KEYS array";
    command.name().starts_with("EVAL").then_some(refusal)
}

/// ElastiCache Serverless: a script cannot publish on a channel outside its keys' slot, and a command can. The server must
/// forbid the channel `elsewhere`.
pub fn scripts_cannot_publish(command: &mut Command) {
    if command.name().starts_with("EVAL") {
        for word in command
            .words
            .iter_mut()
            .filter(|word| word.ends_with(b"cacheable:0"))
        {
            *word = "elsewhere".into();
        }
    }
}

/// Envoy, when the backend of the key `price:13` has no healthy host. `MGET` has an error in its place, and a `DEL` of many keys only a count of errors.
pub fn no_upstream_host(command: &mut Command) {
    const EACH: &str = "local values = redis.call('MGET', unpack(ARGV))
        for i, key in ipairs(ARGV) do if key:find('price:13') then values[i] = { err = 'no upstream host' } end end
        return values";
    let is_lost = |key: &str| key.contains("price:13");
    let script = if command.is("MGET") {
        EACH
    } else if command.is("DEL") && command.words.len() > 2 {
        "return { err = 'finished with 1 error(s)' }"
    } else if command.script_keys().any(is_lost)
        || command.is("GET") && command.word(1).is_some_and(is_lost)
    {
        "return { err = 'no upstream host' }"
    } else {
        return;
    };
    command
        .words
        .splice(..1, ["EVAL", script, "0"].map(Vec::from));
}

fn hash_tag(key: &str) -> &str {
    key.rsplit_once('{')
        .and_then(|(_, rest)| rest.rsplit_once('}'))
        .map_or(key, |(tag, _)| tag)
}
