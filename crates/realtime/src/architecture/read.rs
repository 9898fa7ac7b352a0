//! Reads an architecture file.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tickwright_core::config::{ConfigTable, ConfigValue, Value};
use tickwright_core::diagnostic::{Result, Span};

use super::{Architecture, Flow, Role};

const ROLES: [(&str, Role); 5] = [
    ("tasks", Role::Task),
    ("buffers", Role::Buffer),
    ("semaphores", Role::Semaphore),
    ("resources", Role::Resource),
    ("others", Role::Other),
];

#[derive(Default)]
struct Reader {
    architecture: Architecture,
    element_indices: FxHashMap<String, usize>,
}

pub(crate) fn read_architecture(file: &Span) -> Result<Architecture> {
    let (mut keys, mut reader) = (ConfigTable::parse(file)?, Reader::default());
    let lists = ROLES.map(|(key, role)| (keys.take(key), role));
    let [protects, uses, flows] =
        ["protects", "uses", "flows"].map(|key| keys.take_optional(key, ConfigValue::into_table));
    keys.reject_unknown_keys()?;
    for (list, role) in lists {
        list.into_iter()
            .flat_map(ConfigValue::into_list)
            .try_for_each(|name| reader.declare_element(&name.into_text()?.trimmed(), role))?;
    }
    if reader.architecture.elements.iter().all(|element| element.role != Role::Task) {
        return Err(keys.span.error("the architecture has no `tasks`").help("a scenario names its files in `model`"));
    }
    let entries =
        |table: Result<Option<ConfigTable>>| table.map(|table| table.into_iter().flat_map(|table| table.entries));
    let mut protected = FxHashSet::default();
    for (semaphore, resources) in entries(protects)? {
        let semaphore = reader.resolve_with_role(&semaphore, Role::Semaphore)?;
        for name in resources.into_list() {
            let name = name.into_text()?;
            let resource = reader.resolve_with_role(&name, Role::Resource)?;
            if !protected.insert(resource) {
                return Err(name.error(format!("`{}` is protected twice", name.text())));
            }
            reader.architecture.protects.push((semaphore, resource));
        }
    }
    for (user, used) in entries(uses)? {
        let (user, mut seen) = (reader.resolve_element(&user)?, FxHashSet::default());
        for name in used.into_list() {
            let name = name.into_text()?;
            match reader.resolve_element(&name)? {
                used if used == user => return Err(name.error("an element cannot use itself")),
                used if !seen.insert(used) => return Err(name.error(format!("`{}` is listed twice", name.text()))),
                used => reader.architecture.uses.push((user, used)),
            }
        }
    }
    for (name, flow) in entries(flows)? {
        let is_one_branch = !flow.clone().into_list().iter().any(|item| matches!(item.value, Value::List(_)));
        let branch = |branch: ConfigValue| {
            branch.into_list().into_iter().map(|name| reader.resolve_element(&name.into_text()?)).try_collect()
        };
        let branches =
            if is_one_branch { vec![flow] } else { flow.into_list() }.into_iter().map(branch).try_collect()?;
        reader.architecture.flows.push(Flow { name: name.text().to_owned(), branches });
    }
    Ok(reader.architecture)
}

impl Reader {
    fn declare_element(&mut self, name: &Span, role: Role) -> Result<()> {
        match self.element_indices.insert(name.text().to_owned(), self.architecture.add_element(name.text(), role)) {
            Some(_) => Err(name.error(format!("`{}` is declared twice", name.text()))),
            None => Ok(()),
        }
    }

    fn resolve_element(&self, name: &Span) -> Result<usize> {
        self.element_indices.get(name.text().trim()).copied().ok_or_else(|| {
            let declared = self.architecture.elements.iter().map(|element| &element.name);
            let error = name.error(format!("`{}` is not declared", name.text())).suggest(name.text(), declared);
            error.help("list it in `tasks`, `buffers`, `semaphores`, `resources` or `others`")
        })
    }

    fn resolve_with_role(&self, name: &Span, role: Role) -> Result<usize> {
        let found =
            Some(self.resolve_element(name)?).filter(|element| self.architecture.elements[*element].role == role);
        found.ok_or_else(|| {
            name.error(format!("`{}` is not a {role}", name.text())).help("a semaphore protects a resource")
        })
    }
}
