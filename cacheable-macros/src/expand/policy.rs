//! Code for the options that describe an entry: data goes in a `Policy`, and closures in `Rules`.

use proc_macro2::{Span, TokenStream};
use quote::ToTokens;
use syn::{Expr, Ident, Token};

use super::expansion::Expansion;
use super::key::Count;
use crate::attribute::Attribute;
use crate::key::Key;
use crate::options::{Batch, Codec, Jitter, Local, NotFound, Time, Ttl};

impl Expansion<'_> {
    /// The cache, key and policy of one entry, unless the `condition` is false.
    pub(super) fn target(&self) -> TokenStream {
        let private = &self.private;
        let cache = self.cache();
        let key = self.options.key().map(|key| self.key(key));
        let policy = self.if_stored(self.tagged(self.policy()));
        let has_transaction = self.has_transaction();
        self.target_if_enabled(code!({
            let __has_transaction = #has_transaction;
            #private::Target::new(#cache, #key, #policy).with_transaction(__has_transaction)
        }))
    }

    /// ```text
    /// let batch = Batch::new(/* from an id to a row's id */, pairs(kind), &ids[..]);
    /// let target = Some(batch.target(current(), |id| (key, policy.clone())));
    /// let rules = Rules::new(batch);
    /// ```
    pub(super) fn batch_target_and_rules(&self, batch: &Batch) -> TokenStream {
        let private = &self.private;
        let function = self.function;
        let name = function.argument(&batch.ids).map(|ids| ids.name);
        let kind = code!(at function.output => __kind);
        let all = code!(at batch.ids => &#name[..]);
        let rows = match batch.by.as_ref().map(moving) {
            Some(by) => code!(#private::rows_by(#kind, #by)),
            None => code!(#private::pairs(#kind)),
        };
        let to_row_id = code!(at batch.ids => (&&&__rows.probe(#all)).to_row_id());
        let id = &batch.id;
        let cache = self.cache();
        let policy = self.if_stored(self.policy());
        let key = self.options.key().map(|key| self.key(key));
        let tagged = self
            .tagged(self.with_origin_of_id(batch, code!(::core::clone::Clone::clone(&__policy))));
        let tagged = self.if_stored(tagged);
        let has_transaction = self.has_transaction();
        let target = self.target_if_enabled(code!({
            let __has_transaction = #has_transaction;
            let __policy = #policy;
            __batch.target(#cache, |#id| (#key, #tagged)).with_transaction(__has_transaction)
        }));
        let rules = self.rules_for(if batch.is_grouped {
            code!(#private::Grouped::new(__batch))
        } else {
            code!(__batch)
        });
        code! {
            let __rows = #rows;
            let __batch = #private::Batch::new({ use #private::probes::*; #to_row_id }, __rows, #all);
            let __target = #target;
            #rules
        }
    }

    /// A put's options are evaluated only if its `condition`, which is `__stores`, holds.
    pub(super) fn if_stored(&self, policy: TokenStream) -> TokenStream {
        let private = &self.private;
        match (self.options.attribute, &self.options.condition) {
            (Attribute::Put, Some(_)) => {
                code!(if __stores { #policy } else { #private::literal_ttl(#private::Duration::ZERO) })
            }
            _ => policy,
        }
    }

    /// The `Policy` without its tags, which in a batch differ from id to id.
    pub(super) fn policy(&self) -> TokenStream {
        let Self {
            options, private, ..
        } = self;
        let start = match &options.ttl {
            Some(Ttl::Time(Time::Computed(ttl))) => code!(#private::ttl(#ttl)),
            Some(Ttl::Time(ttl)) => {
                let ttl = self.time(ttl);
                code!(#private::literal_ttl(#ttl))
            }
            _ => code!(#private::ttl_by_value()),
        };
        let steps = [
            step("lock", options.lock.as_ref()),
            self.time_step("null_ttl", options.null_ttl.as_ref()),
            self.time_step("wait", options.wait.as_ref()),
            self.time_step("stale", options.stale.as_ref()),
            step(
                "codec",
                options.codec.as_ref().map(|codec| self.codec(codec)),
            ),
            step("lossy", options.lossy.as_ref()),
            step("track", options.track.as_ref()),
            step("refresh", options.refresh.as_ref()),
            step("version", options.version.as_ref()),
        ];
        let mut policy = code!(#start #(#steps)*);
        match &options.local {
            Some(Local::Copy(limit)) => policy.extend(self.time_step("local", Some(limit))),
            Some(Local::Only) => policy = code!(#private::local_only(#policy)),
            None => {}
        }
        if let Some(max_loads) = &options.max_loads {
            policy = code!(#private::max_loads(#policy, #max_loads, {
                static FUNCTION: ::core::primitive::u8 = 0;
                &FUNCTION
            }));
        }
        self.with_origin(match &options.jitter {
            Some(Jitter::Share(share)) => code!(#private::jitter_share(#policy, #share)),
            Some(Jitter::Time(time)) => {
                let jitter = self.time(time);
                code!(#policy.jitter(#jitter))
            }
            None => policy,
        })
    }

    pub(super) fn tagged(&self, policy: TokenStream) -> TokenStream {
        let is_known = |tag: &&Key| self.options.result_in(tag, self.function).is_none();
        let tags = self
            .options
            .tags()
            .filter(is_known)
            .map(|tag| self.key(tag));
        code!(#policy #(.tag(#tags))*)
    }

    /// A statement for each tag that comes from the value, or with `group_by` from each of its rows.
    fn result_tags(&self) -> TokenStream {
        let is_grouped = self
            .options
            .batch
            .as_ref()
            .is_some_and(|batch| batch.is_grouped);
        let statement = |tag| {
            let closure = self.key_from(
                &self.options.result_in(tag, self.function)?,
                tag,
                Count::Any,
            );
            let step = step(
                if is_grouped { "tags_of_each" } else { "tags" },
                Some(closure),
            );
            Some(code!(let __rules = __rules #step;))
        };
        self.options.tags().filter_map(statement).collect()
    }

    /// `let rules = …;` for one entry.
    pub(super) fn rules(&self) -> TokenStream {
        let private = &self.private;
        self.rules_for(code!(#private::Single::new(__kind)))
    }

    /// `let rules = …;`. Its constructor is what requires serde, or `Clone`, of the value.
    fn rules_for(&self, layout: TokenStream) -> TokenStream {
        let Self {
            options,
            private,
            function,
        } = self;
        let new = match options.local {
            Some(Local::Only) => code!(at function.output => Rules::local_only(__layout)),
            Some(Local::Copy(_)) => code!(at function.output => Rules::local(__layout)),
            None => code!(at function.output => Rules::new(__layout)),
        };
        let traits = self.ask_traits();
        let ttl = match &options.ttl {
            Some(Ttl::ByValue(ttl)) => Some(moving(ttl)),
            _ => None,
        };
        let steps = [
            self.rule("not_found", options.not_found.as_ref().map(not_found)),
            self.rule("ttl", ttl),
            self.rule("unless", options.unless.as_ref().map(moving)),
            self.rule("on_timeout", options.on_timeout.as_ref().map(moving)),
            self.rule(
                "on_unavailable",
                options.on_unavailable.as_ref().map(moving),
            ),
        ];
        let result_tags = self.result_tags();
        code! {
        let __layout = #layout;
        let __rules = { use #private::Rules; #new } #traits;
        #(#steps)*
        #result_tags
        }
    }

    /// A statement of its own, so that its bounds on the output are reported at the option's name.
    fn rule(&self, option: &str, arguments: Option<TokenStream>) -> Option<TokenStream> {
        let (name, arguments) = self.options.name(option).zip(arguments)?;
        let method = Ident::new(option, name.span().resolved_at(Span::mixed_site()));
        // Only a closure marks a `ttl` as taken from the value, so it is never redundant.
        let allow = (option == "ttl").then(|| code!(#[allow(clippy::redundant_closure, clippy::redundant_closure_for_method_calls)]));
        Some(code!(at name => #allow let __rules = __rules.#method(#arguments);))
    }

    pub(super) fn time_step(&self, method: &str, time: Option<&Time>) -> Option<TokenStream> {
        step(method, time.map(|time| self.time(time)))
    }

    fn time(&self, time: &Time) -> TokenStream {
        let private = &self.private;
        match time {
            Time::Fixed(time) => {
                let seconds = time.as_secs();
                let nanoseconds = time.subsec_nanos();
                let [seconds, nanoseconds] =
                    [seconds, nanoseconds.into()].map(proc_macro2::Literal::u64_unsuffixed);
                code!(#private::Duration::new(#seconds, #nanoseconds))
            }
            Time::Computed(expr) => code!(#private::duration(#expr)),
        }
    }

    fn codec(&self, codec: &Codec) -> TokenStream {
        let private = &self.private;
        match codec {
            Codec::MessagePack => code!(#private::Codec::MessagePack),
            Codec::Optional(name) => {
                let feature = Ident::new(&name.value(), name.span());
                code!(at name => #private::#feature!())
            }
        }
    }
}

/// `.method(argument)`, if the option was given.
pub fn step(method: &str, argument: Option<impl ToTokens>) -> Option<TokenStream> {
    let method = Ident::new(method, Span::mixed_site());
    argument.map(|argument| code!(.#method(#argument)))
}

/// Adds `move` to a closure: it runs after the body has taken the arguments, so it cannot borrow them.
fn moving(function: &Expr) -> TokenStream {
    let mut function = function.clone();
    if let Expr::Closure(closure) = &mut function {
        closure
            .capture
            .get_or_insert(Token![move](closure.inputs_begin.span));
    }
    function.into_token_stream()
}

fn not_found(not_found: &NotFound) -> TokenStream {
    match not_found {
        NotFound::Variant(variant) => {
            code!(at variant => |__error| ::core::matches!(__error, #variant), || #variant)
        }
        NotFound::Closures { is, make } => {
            let is = moving(is);
            let make = moving(make);
            code!(#is, #make)
        }
    }
}
