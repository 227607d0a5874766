//! The options of an attribute, each parsed on its own. `validate` checks them together.

mod catalog;
mod duration;
mod value;

use proc_macro2::{Span, TokenStream};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{Expr, Ident, Lit, Path, Result, Token};

pub use self::duration::{Jitter, Local, Time, Ttl};
use self::value::Value;
pub use self::value::{Batch, Codec, NotFound};
use crate::attribute::Attribute;
use crate::function::Function;
use crate::key::Key;
use crate::place::Place;
use crate::syntax::{literal, refuse};

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Key,
    Tag,
}

#[derive(Default)]
pub struct Options {
    pub attribute: Attribute,
    /// The name of each option given, for errors to point at.
    names: Vec<Ident>,
    /// Keys and tags in the order written, which is the order of eviction.
    pub targets: Vec<(Role, Key)>,
    pub ttl: Option<Ttl>,
    pub lock: Option<Expr>,
    pub null_ttl: Option<Time>,
    pub not_found: Option<NotFound>,
    pub jitter: Option<Jitter>,
    pub wait: Option<Time>,
    pub on_timeout: Option<Expr>,
    pub on_unavailable: Option<Expr>,
    pub max_loads: Option<Expr>,
    pub condition: Option<Expr>,
    pub unless: Option<Expr>,
    pub stale: Option<Time>,
    pub track: Option<Expr>,
    pub refresh: Option<Expr>,
    pub spawn: bool,
    pub local: Option<Local>,
    pub batch: Option<Batch>,
    pub codec: Option<Codec>,
    pub lossy: Option<Expr>,
    pub version: Option<Expr>,
    pub skip: Vec<Place>,
    pub always: Option<Expr>,
    pub again_after: Option<Time>,
    pub cache: Option<Expr>,
    pub runtime: Option<Path>,
}

impl Options {
    pub fn parse(attribute: Attribute, tokens: TokenStream) -> Result<Self> {
        let parser = |input: ParseStream| {
            let mut options = Self {
                attribute,
                ..Self::default()
            };
            while !input.is_empty() {
                options.parse_one(input)?;
                if !input.is_empty() {
                    input.parse::<Token![,]>()?;
                }
            }
            Ok(options)
        };
        parser.parse2(tokens)
    }

    /// The token that names `option`, if it was given.
    pub fn name(&self, option: &str) -> Option<&Ident> {
        self.names.iter().find(|name| *name == option)
    }

    /// The key of the entry that is read or put.
    pub fn key(&self) -> Option<&Key> {
        self.with_role(Role::Key).next()
    }

    pub fn tags(&self) -> impl Iterator<Item = &Key> {
        self.with_role(Role::Tag)
    }

    pub fn is_local_only(&self) -> bool {
        matches!(self.local, Some(Local::Only))
    }

    /// Whether a value is compared with its stored copy, as far as can be told before the call.
    pub fn checks_values(&self) -> bool {
        let is_off = |lossy| matches!(literal(lossy), Some(Lit::Bool(lossy)) if !lossy.value);
        !self.is_local_only() && self.lossy.as_ref().is_none_or(is_off)
    }

    /// The key's token for the returned value. A variable that is really called `result` wins.
    pub fn result_in(&self, key: &Key, function: &Function) -> Option<Ident> {
        let result = Ident::new("result", Span::call_site());
        let is_batch_id = self.batch.as_ref().is_some_and(|batch| batch.id == result);
        key.mention(&result)
            .filter(|_| !is_batch_id && function.argument(&result).is_none())
    }

    fn with_role(&self, wanted: Role) -> impl Iterator<Item = &Key> {
        let targets = self.targets.iter();
        targets.filter_map(move |(role, key)| (*role == wanted).then_some(key))
    }

    fn parse_one(&mut self, input: ParseStream) -> Result<()> {
        if !input.peek(Ident::peek_any) {
            return Err(
                input.error(r#"expected an option with its name, such as `key = "user:<id>"`"#)
            );
        }
        let name = input.call(Ident::parse_any)?;
        let example = self.attribute.example(&name)?;
        if self.names.contains(&name) {
            return refuse(&name, self.repeated(&name));
        }
        self.set(&Value {
            name: &name,
            example,
            input,
        })?;
        self.names.push(name);
        Ok(())
    }

    fn repeated(&self, name: &Ident) -> String {
        if self.attribute == Attribute::Evict && (name == "key" || name == "tag") {
            format!(r#"`{name}` is given twice: write one list, `{name} = ["…", "…"]`"#)
        } else {
            format!("`{name}` is given twice: keep one")
        }
    }

    fn set(&mut self, value: &Value) -> Result<()> {
        let time = || Time::from_expr(&value.expr()?).map(Some);
        match value.name.to_string().as_str() {
            "key" if self.attribute != Attribute::Evict => self.add(Role::Key, vec![value.key()?]),
            "key" | "keys" => self.add(Role::Key, value.keys()?),
            "tag" | "tags" => self.add(Role::Tag, value.keys()?),
            "ttl" => self.ttl = Some(Ttl::from_expr(&value.expr()?)?),
            "lock" => self.lock = Some(value.code()?),
            "null_ttl" => self.null_ttl = time()?,
            "not_found" => self.not_found = Some(value.not_found()?),
            "jitter" => self.jitter = Some(Jitter::from_expr(&value.expr()?)?),
            "wait" => self.wait = time()?,
            "on_timeout" => self.on_timeout = Some(value.function()?),
            "on_unavailable" => self.on_unavailable = Some(value.function()?),
            "max_loads" => self.max_loads = Some(value.count()?),
            "condition" => self.condition = Some(value.code()?),
            "unless" => self.unless = Some(value.function()?),
            "stale" => self.stale = time()?,
            "track" => self.track = Some(value.code()?),
            "refresh" => self.refresh = Some(value.code()?),
            "spawn" => self.spawn = value.switch()?,
            "local" => self.local = Local::from_expr(&value.expr()?)?,
            "batch" => self.batch = Some(value.batch()?),
            "codec" => self.codec = Some(value.codec()?),
            "lossy" => self.lossy = Some(value.code()?),
            "version" => self.version = Some(value.code()?),
            "skip" => self.skip = value.places()?,
            "always" => self.always = Some(value.code()?),
            "again_after" => self.again_after = time()?,
            "cache" => self.cache = Some(value.code()?),
            "crate" => self.runtime = Some(value.path()?),
            other => unreachable!("`{other}` is in the catalog but has no parser"),
        }
        Ok(())
    }

    fn add(&mut self, role: Role, keys: Vec<Key>) {
        self.targets.extend(keys.into_iter().map(|key| (role, key)));
    }
}
