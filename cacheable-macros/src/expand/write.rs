//! Code for `#[cache_put]` and `#[cache_evict]`.

use proc_macro2::TokenStream;

use super::expansion::Expansion;
use super::policy::step;
use crate::key::Key;
use crate::options::Role;

impl Expansion<'_> {
    pub(super) fn put(&self) -> TokenStream {
        let Self {
            private,
            options,
            function,
        } = self;
        let rules = self.rules();
        let body = self.body(TokenStream::new());
        if let Some(batch) = &options.batch {
            let target_and_rules = self.batch_target_and_rules(batch);
            return code!(#target_and_rules #private::put(__target, __rules, move || #body));
        }
        let key_from = options
            .key()
            .and_then(|key| Some(self.key_from(&options.result_in(key, function)?, key)));
        let Some(key_from) = key_from else {
            let target = self.target();
            return code! {
                let __target = #target;
                #rules
                #private::put(__target, __rules, move || #body)
            };
        };
        let cache = self.cache();
        let policy = self.tagged(self.policy());
        let target = self.if_enabled(code!((#cache, #policy)));
        code! {
            let __target = #target;
            #rules
            #private::put_by_result(__target, __rules, #key_from, move || #body)
        }
    }

    /// `evict(Some(Eviction::new(current(), kind).keys(…).tags(…)), kind, CannotHold, move || body)`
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
        let eviction = self
            .if_enabled(code!(#private::Eviction::new(#cache, __kind) #(#targets)* #always #again));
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
            return step(from_result, Some(self.key_from(&result, key)));
        }
        let rendered = self.key(key);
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
