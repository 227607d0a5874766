//! The requests of one connection that have not been sent, and the windows that hold them back.
//!
//! Whatever is in flight delays all that follows it, and can no longer be taken back when its caller
//! gives up. So lookups and each class of command may have only so many bytes in flight.

use std::collections::VecDeque;

use super::fault::Fault;
use super::fold::Fold;
use super::liveness::Overdue;
use super::request::{Class, Command, Lookup, Purpose, Request};
use super::sent_command::SentCommand;

/// In bytes of expected replies.
const LOOKUP_WINDOW: usize = 8 << 20;

/// About 2,000 tries at a lock, which keep Redis from a lookup for some 50 ms.
const SMALL_COMMAND_WINDOW: usize = 512 << 10;
const LARGE_COMMAND_WINDOW: usize = 4 << 20;

pub(super) struct Backlog {
    purpose: Purpose,
    /// The lookups that are being sent, sorted so that those which can share a command are neighbours.
    /// Newer ones wait in `next_wave` until all of these have gone.
    wave: Vec<Lookup>,
    next_wave: Vec<Lookup>,
    lookup_bytes_in_flight: usize,
    commands: [CommandQueue; Class::ALL.len()],
}

#[derive(Default)]
struct CommandQueue {
    unsent: VecDeque<Command>,
    bytes_in_flight: usize,
}

impl Backlog {
    pub(super) fn new(purpose: Purpose) -> Self {
        Self {
            purpose,
            wave: Vec::new(),
            next_wave: Vec::new(),
            lookup_bytes_in_flight: 0,
            commands: Default::default(),
        }
    }

    pub(super) fn push(&mut self, request: Request) {
        match request {
            Request::Lookup(lookup) => self.next_wave.push(lookup),
            Request::Command(command) => self.commands[command.class as usize]
                .unsent
                .push_back(command),
        }
    }

    fn lookups(&self) -> usize {
        self.wave.len() + self.next_wave.len()
    }

    /// How many requests could share a command with others that are yet to come.
    pub(super) fn foldable(&self) -> usize {
        let of_class = |class: Class| self.commands[class as usize].unsent.len();
        self.lookups()
            + Class::ALL
                .into_iter()
                .filter(|class| class.is_folded())
                .map(of_class)
                .sum::<usize>()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lookups() == 0 && self.commands.iter().all(|queue| queue.unsent.is_empty())
    }

    pub(super) fn command_bytes_in_flight(&self) -> usize {
        self.commands
            .iter()
            .map(|queue| queue.bytes_in_flight)
            .sum()
    }

    pub(super) fn next_command(&mut self) -> Option<(SentCommand, Vec<u8>)> {
        let window = match self.purpose {
            Purpose::LargeValues => LARGE_COMMAND_WINDOW,
            Purpose::SmallValues | Purpose::Check => SMALL_COMMAND_WINDOW,
        };
        let mut open = self
            .commands
            .iter_mut()
            .filter(|queue| queue.bytes_in_flight < window);
        open.find_map(|queue| {
            let (sent, packed) = SentCommand::take(&mut queue.unsent)?;
            queue.bytes_in_flight += sent.bytes;
            Some((sent, packed))
        })
    }

    pub(super) fn command_answered(&mut self, class: Class, bytes: usize) {
        self.commands[class as usize].bytes_in_flight -= bytes;
    }

    /// The next command of lookups, packed.
    pub(super) fn next_fold(&mut self) -> Option<(Fold, Vec<u8>)> {
        if self.lookup_bytes_in_flight >= LOOKUP_WINDOW {
            return None;
        }
        while self
            .wave
            .pop_if(|lookup| lookup.reply.is_closed())
            .is_some()
        {}
        if self.wave.is_empty() {
            self.start_wave();
        }
        let (fold, packed) = Fold::take(&mut self.wave)?;
        self.lookup_bytes_in_flight += fold.bytes;
        Some((fold, packed))
    }

    pub(super) fn fold_answered(&mut self, fold: &Fold) {
        self.lookup_bytes_in_flight -= fold.bytes;
    }

    /// Returns whether there were any.
    pub(super) fn fail_overdue(&mut self, overdue: &Overdue, fault: &Fault) -> bool {
        let mut found = false;
        for lookups in [&mut self.wave, &mut self.next_wave] {
            for lookup in lookups.extract_if(.., |lookup| overdue.includes(lookup.since)) {
                _ = lookup.reply.send(Err(fault.clone()));
                found = true;
            }
        }
        for CommandQueue { unsent, .. } in &mut self.commands {
            let count = unsent
                .iter()
                .take_while(|command| overdue.includes_unsent_command(command.since))
                .count();
            unsent
                .drain(..count)
                .for_each(|command| _ = command.reply.send(Err(fault.clone())));
            found |= count > 0;
        }
        found
    }

    fn start_wave(&mut self) {
        std::mem::swap(&mut self.wave, &mut self.next_wave);
        // Folds are taken from the end, and the oldest should go first.
        self.wave.reverse();
        if self.purpose == Purpose::LargeValues {
            // Few large values fit in a fold, and each should be fetched once for all its callers.
            self.wave
                .sort_by(|a, b| (a.route, &a.keys).cmp(&(b.route, &b.keys)));
        } else {
            self.wave.sort_by_key(|lookup| lookup.route);
        }
    }
}
