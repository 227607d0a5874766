//! Code for `#[cache_put]` and `#[cache_evict]`.

use proc_macro2::TokenStream;

use super::expansion::Expansion;
use super::key::Count;
use super::policy::step;
use crate::key::Key;
use crate::options::Role;
use crate::syntax::is_place;

impl Expansion<'_> {
    pub(super) fn put(&self) -> TokenStream {
        let Self {
            private,
            options,
            function,
        } = self;
        let key_from = options.key().and_then(|key| {
            let closure = self.key_from(&options.result_in(key, function)?, key, Count::One);
            let label = self.label(key);
            Some(code!((#label, #closure)))
        });
        let rules = self.rules();
        let (target_and_rules, key_from) = match (&options.batch, key_from) {
            (Some(batch), _) => (self.batch_target_and_rules(batch), None),
            (None, None) => {
                let target = self.target();
                (code!(let __target = #target; #rules), None)
            }
            (None, key_from) => {
                let has_transaction = self.has_transaction();
                let cache = self.cache();
                let policy = self.if_stored(self.tagged(self.policy()));
                let target = code!({
                    let __has_transaction = #has_transaction;
                    (#cache, #policy, __has_transaction)
                });
                (code!(let __target = #target; #rules), key_from)
            }
        };
        let stores = options
            .condition
            .as_ref()
            .map_or(code!(true), |condition| code!(at condition => (#condition)));
        let error_holding = self.error_holding();
        let body = self.body(TokenStream::new());
        let call = match key_from {
            Some(key_from) => {
                code!(#private::put_by_result(__target, __stores, __rules, #key_from, #error_holding, move || #body))
            }
            None => {
                code!(#private::put(__target, __stores, __rules, #error_holding, move || #body))
            }
        };
        code! {
            let __stores: ::core::primitive::bool = #stores;
            #target_and_rules
            #call
        }
    }

    /// `evict(Some(Eviction::new(current(), kind).keys(…).tags(…)), kind, holding, move || body)`
    pub(super) fn evict(&self) -> TokenStream {
        let Self {
            private, options, ..
        } = self;
        let cache = self.cache();
        let targets = options
            .targets
            .iter()
            .map(|(role, key)| self.evicted(*role, key));
        let always = step("always", options.always.as_ref());
        let again = self.time_step("again_after", options.again_after.as_ref());
        let has_transaction = self.has_transaction();
        let mut eviction = self.if_enabled(code!({
            let __has_transaction = #has_transaction;
            #private::Eviction::new(#cache, __kind) #(#targets)* #always #again.with_transaction(__has_transaction)
        }));
        // Its body may still call `will_evict`. But a computed cache may rely on the `condition`.
        if options.condition.is_some() && options.cache.as_ref().is_none_or(is_place) {
            eviction = code!(::core::option::Option::or_else(#eviction, || {
                ::core::option::Option::Some(#private::Eviction::new(#cache, __kind))
            }));
        }
        let error_holding = self.error_holding();
        let body = self.body(TokenStream::new());
        code!(#private::evict(#eviction, __kind, #error_holding, move || #body))
    }

    fn evicted(&self, role: Role, key: &Key) -> Option<TokenStream> {
        let [known, from_result] = match role {
            Role::Key => ["keys", "keys_from"],
            Role::Tag => ["tags", "tags_from"],
        };
        if let Some(result) = self.options.result_in(key, self.function) {
            let label = self.label(key);
            let closure = self.key_from(&result, key, Count::Any);
            return step(from_result, Some(code!(#label, #closure)));
        }
        let rendered = self.keys(key);
        let Some(batch) = self
            .options
            .batch
            .as_ref()
            .filter(|batch| key.may_use(&batch.id))
        else {
            return step(known, Some(rendered));
        };
        let id = &batch.id;
        let ids = self.function.argument(&batch.ids)?.name;
        let keys =
            code!(at batch.ids => ::core::iter::Iterator::flat_map(#ids.iter(), |#id| #rendered));
        step(known, Some(keys))
    }
}
