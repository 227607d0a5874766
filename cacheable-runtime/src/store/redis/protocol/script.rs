//! The Lua scripts, and how their arguments are written.

use std::sync::LazyLock;
use std::time::Duration;

use uuid::Uuid;

use crate::client::script::{Invocation, Script};
use crate::store::{Claim, Generation, Owner, Rejected};

/// Writes to every key that it is given, on whichever server it is sent to.
pub(crate) const SURVEY: &str = include_str!("scripts/survey.lua");

/// Asks the shard of its key who it is.
pub(crate) const INFO: &str = include_str!("scripts/info.lua");

/// Tells other processes that a message could not be sent.
pub(crate) const FLAG: &str = include_str!("scripts/flag.lua");

macro_rules! scripts {
    ($($constant:ident = $name:literal $(after $shared:literal)?;)*) => {$(
        pub(crate) static $constant: Script = Script {
            name: $name,
            source: concat!(
                include_str!("scripts/prelude.lua"),
                $(include_str!(concat!("scripts/", $shared, ".lua")),)?
                include_str!(concat!("scripts/", $name, ".lua")),
            ),
            sha: LazyLock::new(|| redis::Script::new($constant.source).get_hash().to_owned()),
        };
    )*};
}

scripts! {
    ACQUIRE = "acquire";
    HEADS = "heads";
    SEIZE = "seize" after "writes";
    TAGS = "tags";
    WITNESS = "witness";
    EXTEND = "extend";
    COMMIT = "commit" after "writes";
    RELEASE = "release";
    INSPECT = "inspect";
    MARK = "mark" after "writes";
    MARKED = "marked";
    EVICT = "evict" after "writes";
    CLEAR = "clear";
}

impl Invocation {
    pub(crate) fn owner(&mut self, owner: Owner) -> &mut Self {
        self.arg(owner.0.simple().encode_lower(&mut Uuid::encode_buffer()))
    }

    /// `None` is an empty argument.
    pub(crate) fn millis(&mut self, duration: impl Into<Option<Duration>>) -> &mut Self {
        match duration.into() {
            Some(duration) => self.number(whole_millis(duration)),
            None => self.arg(""),
        }
    }

    /// Two arguments. Either may be empty.
    pub(crate) fn fence(&mut self, token: &str, generation: Option<&Generation>) -> &mut Self {
        self.arg(token).arg(text_of(generation))
    }

    /// As one argument, since Redis copies each into Lua, and most claims are empty.
    pub(crate) fn claim(
        &mut self,
        Claim {
            rejected, awaited, ..
        }: &Claim,
    ) -> &mut Self {
        let (identity, life): (&[u8], _) = match rejected {
            Rejected::Nothing => (b"", None),
            Rejected::Entry {
                identity,
                life_at_most,
            } => (identity.as_bytes(), *life_at_most),
            Rejected::Everything => (b"*", None),
        };
        let life = life
            .map(|life| whole_millis(life).to_string())
            .unwrap_or_default();
        let tokens = awaited.tokens.join(" ");
        let after = text_of(awaited.after.as_ref());
        let first = awaited.first.as_deref().unwrap_or_default();
        let [life, tokens, after, first] = [&life, &tokens, &after, first].map(str::as_bytes);
        self.joined(&[life, b",", tokens, b",", after, b",", first, b",", identity])
    }
}

/// At least 1, since Redis refuses an expiry of zero.
fn whole_millis(duration: Duration) -> u64 {
    (duration.as_millis() as u64).max(1)
}

fn text_of(generation: Option<&Generation>) -> String {
    generation
        .map(|Generation { series, count }| format!("{series} {count}"))
        .unwrap_or_default()
}
