//! Writes the new body: a key, a policy, the old body in a closure, and one call to the runtime.
//!
//! ```text
//! #[cacheable(key = "user:<id>", ttl = 300)]
//! async fn find(db: &Db, id: u64) -> Result<User, Error> { db.user(id).await }
//!
//! async fn find(db: &Db, id: u64) -> Result<User, Error> {
//!     let call = {
//!         /* registers "user:<id>" as a reader's template */
//!         let kind = /* how `Result<User, Error>` holds its value */;
//!         let key = KeyWriter::new("user:<id>").literal("user:").display(&id).finish();
//!         let policy = /* a `ttl` of 300 s, and this function as its origin; `db` must be a handle */;
//!         let target = Some(Target::new(current(), key, policy).with_transaction(/* whether `db` is one */));
//!         let rules = Rules::new(Single::new(kind)).traits(/* whether `User` has `PartialEq` and `Debug` */);
//!         read(target, rules, CannotHold, move |()| async move { db.user(id).await })
//!     };
//!     call.await
//! }
//! ```
//!
//! Only `call`, which is a box, lives across the `await`. That keeps the future small and `Send`.

/// `quote!` for code of our own. Its variables cannot clash with the user's, and lints pass it by.
/// With `at tokens =>`, the compiler reports its errors at those tokens.
macro_rules! code {
    (at $place:expr => $($code:tt)*) => {{
        let span = syn::spanned::Spanned::span(&$place).resolved_at(proc_macro2::Span::mixed_site());
        quote::quote_spanned!(span=> $($code)*)
    }};
    ($($code:tt)*) => {
        quote::quote_spanned!(proc_macro2::Span::mixed_site()=> $($code)*)
    };
}

mod expansion;
mod key;
mod left_out;
mod origin;
mod policy;
mod read;
mod register;
mod transaction;
mod write;

use proc_macro2::TokenStream;
use syn::Path;

use self::expansion::Expansion;
use crate::attribute::Attribute;
use crate::function::Function;
use crate::key::KeyCall;
use crate::options::Options;

pub fn attribute(options: &Options, mut function: Function) -> TokenStream {
    if options.spawn {
        function.name_wildcards();
    }
    let ids_mut = match (&options.batch, options.attribute) {
        (Some(batch), Attribute::Cacheable) => function.take_mut(&batch.ids),
        _ => None,
    };
    let expansion = Expansion {
        options,
        function: &function,
        private: private(options.runtime.as_ref()),
    };
    let register = expansion.register();
    let kind = expansion.kind();
    let call = match options.attribute {
        Attribute::Cacheable => expansion.cacheable(ids_mut),
        Attribute::Put => expansion.put(),
        Attribute::Evict => expansion.evict(),
    };
    function.with_body(code! {
        let __call = {
            #register
            #kind
            #call
        };
        __call.await
    })
}

pub fn key_call(call: &KeyCall) -> TokenStream {
    let private = private(Some(&call.runtime));
    let register = register::register_key(&private, &call.template);
    let key = key::render(&private, &call.template);
    // In an argument, so that the whole is a call wherever it stands, and no block.
    code!(::core::convert::identity({ #register #key }))
}

fn private(runtime: Option<&Path>) -> TokenStream {
    match runtime {
        Some(runtime) => code!(#runtime::__private),
        None => code!(::cacheable_runtime::__private),
    }
}
