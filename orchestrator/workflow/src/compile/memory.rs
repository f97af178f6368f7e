//! Compiles the memory stores under `memory`.

use std::collections::{HashMap, HashSet};

use hopwise_config::yaml::{Key, Node};
use indexmap::IndexMap;

use super::agents::{NameSet, collect_key_names};
use super::compiler::Compiler;
use super::field_context::FieldContext;
use crate::grammar;
use crate::limits::MAX_NAME_CHARS;
use crate::model::{Scope, Store};

impl Compiler<'_> {
    /// `self.agents` must be populated.
    pub(super) fn compile_memory_stores(
        &mut self,
        store_entries: &[(Key, Node)],
        agent_entries: &[(Key, Node)],
    ) -> IndexMap<String, Store> {
        let agent_names = collect_key_names(agent_entries);
        let mut agents_by_store: HashMap<String, Vec<String>> = HashMap::new();
        for (agent_name, agent) in &self.agents {
            for store_name in &agent.memory {
                agents_by_store.entry(store_name.clone()).or_default().push(agent_name.clone());
            }
        }
        let compile_entry = |(key, node): &(Key, Node)| {
            let referencing_agents = agents_by_store.remove(&key.name).unwrap_or_default();
            (key.name.clone(), self.compile_memory_store(key, node, &referencing_agents, &agent_names))
        };
        store_entries.iter().map(compile_entry).collect()
    }

    /// `referencing_agents` are the agents that list this store in their `memory`.
    fn compile_memory_store(
        &mut self,
        key: &Key,
        node: &Node,
        referencing_agents: &[String],
        agent_names: &NameSet,
    ) -> Store {
        self.check_subject_token(&key.name, &key.span, "store", MAX_NAME_CHARS - "_search".len());
        self.check_keys(node, &grammar::STORE);
        let [readers, writers] = ["readers", "writers"].map(|role| match node.get(role) {
            Some(_) => self.read_declared_names(node, role, "agent", agent_names),
            None => referencing_agents.to_vec(),
        });
        let authorized_agents: HashSet<_> = readers.iter().chain(&writers).collect();
        for agent_name in referencing_agents.iter().filter(|name| !authorized_agents.contains(name)) {
            let message = format!(
                "agent `{agent_name}` lists the store `{}`, but may neither read nor write it",
                key.name
            );
            self.diagnostics.add_error_with_help(&key.span, message, "add it to `readers` or `writers`");
        }
        let scope = match node.get("scope").filter(|scope| scope.as_text() != Some("run")) {
            Some(scope) => {
                let context = FieldContext::new_without_steps(&format!("memory.{}.scope", key.name));
                Scope::Key(self.compile_text_template(scope, &context))
            }
            None => Scope::Run,
        };
        Store {
            description: self.read_optional_text(node, "description"),
            schema: self.compile_optional_schema(node, "schema"),
            readers,
            writers,
            scope,
        }
    }
}
