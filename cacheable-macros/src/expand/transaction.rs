//! Code that asks whether the function is given a database transaction: as an argument, or as a field that its body uses as a handle.

use proc_macro2::TokenStream;

use super::expansion::Expansion;
use crate::function::Argument;
use crate::inputs::Inputs;
use crate::place::Place;
use crate::syntax::{has_impl_trait, last_segment, referent};

impl Expansion<'_> {
    /// An expression of type `bool`.
    pub(super) fn has_transaction(&self) -> TokenStream {
        let private = &self.private;
        let arguments = self.function.arguments();
        let wholes = arguments.iter().map(|argument| {
            let cfgs = &argument.cfgs;
            let check = self.check_argument(argument);
            let is_underscored = argument.name.to_string().starts_with('_');
            let allow = is_underscored.then(|| code!(#[allow(clippy::used_underscore_binding)]));
            code!(#(#cfgs)* #allow let __found = __found || #check;)
        });
        let fields = Inputs::handles_in_body(self.function);
        let fields = fields.iter().map(|(argument, place, cfg)| {
            let cfgs = &argument.cfgs;
            let cfg = cfg.iter();
            let is_present = code!((&&#private::Probe::of(&#place)).presence()(&#place));
            let check = self.check_place(code!(#private::Probe::of(&#place)), place);
            code!(#(#cfgs)* #(#[#cfg])* #[allow(deprecated)] let __found = __found || #check && #is_present;)
        });
        code!({
            use #private::probes::*;
            let __found = false;
            #(#wholes)* #(#fields)*
            __found
        })
    }

    fn check_argument(&self, argument: &Argument) -> TokenStream {
        let private = &self.private;
        let name = &argument.name;
        // The declared type is asked if it can be: an argument that is borrowed is held twice in the future.
        let declared = argument
            .ty
            .as_ref()
            .filter(|ty| !argument.is_destructured && !has_impl_trait(ty));
        let probe = match declared.map(referent) {
            Some(ty) => code!(#private::Probe::<#ty>::new()),
            None => code!(#private::Probe::of(&#name)),
        };
        let check = self.check_place(probe, &Place::whole(name));
        let outermost = argument.ty.as_ref().map(referent).and_then(last_segment);
        match outermost.filter(|last| last.ident == "Option" && !argument.is_destructured) {
            Some(_) => code!((#check && #name.is_some())),
            None => check,
        }
    }

    fn check_place(&self, probe: TokenStream, place: &Place) -> TokenStream {
        let private = &self.private;
        let mut keys = self.options.targets.iter();
        let is_in_key = place.variable != "self" && keys.any(|(_, key)| key.uses(&place.variable));
        code!({
            static CHECK: #private::TransactionCheck = #private::TransactionCheck::new();
            CHECK.is_transaction(#probe, (&&&&&&&&#probe).nature(), #is_in_key)
        })
    }
}
