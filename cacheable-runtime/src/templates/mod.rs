//! Every template that is written out in the program, in whichever crate. Generated code registers them before `main`.
//!
//! A writer whose template no reader has would leave old values for ever, and nothing could tell at run time.

mod pattern;

use self::pattern::can_match;
use crate::error::Error;

/// Those of one attribute, or of one `key!`.
pub struct Templates {
    pub user: User,
    /// The function's path, or the module's for `key!`.
    pub place: &'static str,
    pub templates: &'static [(Role, &'static str)],
}

#[derive(Clone, Copy, PartialEq)]
pub enum User {
    Reader,
    Put,
    Eviction,
    /// Its key is taken on trust: it may be a key or a tag, and of any program.
    KeyMacro,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Key,
    Tag,
}

inventory::collect!(Templates);

/// One template where it stands.
#[derive(Clone, Copy)]
struct Use {
    user: User,
    place: &'static str,
    role: Role,
    template: &'static str,
}

/// Names each writer whose quoted template can match nothing that this program stores.
pub(crate) fn check_writers() -> Result<(), Error> {
    if !inventory::iter::<Templates>().any(|templates| templates.user == User::Reader) {
        return Ok(());
    }
    let (writers, known): (Vec<_>, Vec<_>) = uses().partition(Use::is_written);
    let is_unmatched = |writer: &&Use| {
        !known
            .iter()
            .any(|known| known.may_be(writer.role) && can_match(writer.template, known.template))
    };
    let mut complaints = Vec::from_iter(
        writers
            .iter()
            .filter(is_unmatched)
            .map(|writer| writer.complaint(&known)),
    );
    if complaints.is_empty() {
        return Ok(());
    }
    complaints.sort_unstable();
    Err(Error::config(format_args!(
        "{}; correct the template, or write it as `key!(\"…\")` if another program reads it",
        complaints.join("; ")
    )))
}

/// Of all under which an entry can be stored, the one that is most like `template`.
pub(crate) fn nearest_key(template: &str) -> Option<&'static str> {
    let keys = uses().filter(|key| key.role == Role::Key && key.user != User::Eviction);
    nearest(template, keys).map(|key| key.template)
}

fn uses() -> impl Iterator<Item = Use> {
    inventory::iter::<Templates>().flat_map(
        |&Templates {
             user,
             place,
             templates,
         }| {
            templates.iter().map(move |&(role, template)| Use {
                user,
                place,
                role,
                template,
            })
        },
    )
}

/// The order of registration differs from build to build, so it breaks no tie.
fn nearest(template: &str, among: impl Iterator<Item = Use>) -> Option<Use> {
    among.min_by_key(|other| {
        (
            strsim::osa_distance(template, other.template),
            other.template,
            other.role,
            other.place,
        )
    })
}

impl Use {
    /// A put's tags are not: its entry has them, as a reader's does.
    fn is_written(&self) -> bool {
        self.user == User::Eviction || self.user == User::Put && self.role == Role::Key
    }

    fn may_be(&self, role: Role) -> bool {
        self.role == role || self.user == User::KeyMacro
    }

    fn complaint(&self, known: &[Self]) -> String {
        let verb = if self.user == User::Put {
            "puts"
        } else {
            "evicts"
        };
        let of_other_role = known
            .iter()
            .filter(|other| can_match(self.template, other.template));
        let hint = nearest(self.template, of_other_role.copied())
            .or_else(|| nearest(self.template, known.iter().copied()))
            .map(|other| format!(" (the nearest is {} in `{}`)", other.name(), other.place));
        format!(
            "`{}` {verb} {}, which no reader has{}",
            self.place,
            self.name(),
            hint.unwrap_or_default()
        )
    }

    fn name(&self) -> String {
        match (self.user, self.role) {
            (User::KeyMacro, _) => format!("`key!({:?})`", self.template),
            (_, Role::Key) => format!("the key `{}`", self.template),
            (_, Role::Tag) => format!("the tag `{}`", self.template),
        }
    }
}
