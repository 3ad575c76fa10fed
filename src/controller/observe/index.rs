//! Finds a selector's pods and a pod's selectors without visiting the others.

use std::collections::{BTreeSet, HashMap, HashSet, hash_set};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::iter::Map;
use std::sync::Arc;

use super::pod::PodView;
use crate::api::{Operator, Selector};

pub type Names<'a> = Map<hash_set::Iter<'a, Arc<str>>, fn(&'a Arc<str>) -> &'a str>;

/// Names filed under the hash of a term. A collision only adds a name, which the caller filters out.
#[derive(Default)]
pub struct Postings(HashMap<u64, HashSet<Arc<str>>>);

impl Postings {
    pub fn file(&mut self, term: impl Hash, name: &Arc<str>, present: bool) {
        let term = hash(term);
        let names = self.0.entry(term).or_default();
        if present {
            names.insert(name.clone());
        } else {
            names.remove(name);
        }
        if names.is_empty() {
            self.0.remove(&term);
        }
    }

    pub fn get(&self, term: impl Hash) -> Names<'_> {
        self.0.get(&hash(term)).map(HashSet::iter).unwrap_or_default().map(AsRef::as_ref)
    }
}

fn hash(term: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    term.hash(&mut hasher);
    hasher.finish()
}

/// Each label that a selector requires, with the values that it allows.
fn required(selector: &Selector) -> impl Iterator<Item = (&String, &[String])> {
    let labels = selector.match_labels.iter().map(|(key, value)| (key, std::slice::from_ref(value)));
    let sets = selector.match_expressions.iter().filter(|term| term.operator == Operator::In);
    labels.chain(sets.map(|term| (&term.key, &term.values[..])))
}

#[derive(Default)]
pub struct PodIndex {
    by_label: Postings,
    by_named_workload: Postings,
    by_owner: Postings,
    guarded_by_owner: Postings,
}

impl PodIndex {
    pub fn file(&mut self, pod: &PodView, present: bool) {
        let name = pod.name.as_str().into();
        pod.labels.iter().for_each(|label| self.by_label.file(label, &name, present));
        pod.named_workloads().for_each(|workload| self.by_named_workload.file(workload, &name, present));
        if let Some(owner) = &pod.owner {
            self.by_owner.file(owner, &name, present);
            if pod.agent.is_some() {
                self.guarded_by_owner.file(owner, &name, present);
            }
        }
    }

    /// The pods that meet the selector's rarest requirement, or `None` if it requires no value.
    pub fn candidates(&self, selector: &Selector) -> Option<BTreeSet<&str>> {
        let size = |(key, values): &(&String, &[String])| -> usize {
            values.iter().map(|value| self.by_label.get((key, value)).len()).sum()
        };
        let (key, values) = required(selector).min_by_key(size)?;
        Some(values.iter().flat_map(|value| self.by_label.get((key, value))).collect())
    }

    pub fn naming(&self, workload: &str) -> Names<'_> {
        self.by_named_workload.get(workload)
    }

    pub fn owned_by(&self, owner: &str) -> Names<'_> {
        self.by_owner.get(owner)
    }

    /// Those of the owner's pods that have an agent.
    pub fn guarded_of(&self, owner: &str) -> Names<'_> {
        self.guarded_by_owner.get(owner)
    }
}

/// Selectors, grouped by the keys that they require. Workloads are many, but their sets of keys are few.
#[derive(Default)]
pub struct SelectorIndex(HashMap<Vec<String>, Postings>);

impl SelectorIndex {
    pub fn file(&mut self, workload: &str, selector: &Selector, present: bool) {
        let (keys, rows): (Vec<String>, Vec<Vec<&String>>) = match required(selector).next() {
            Some((key, values)) if selector.match_labels.is_empty() => {
                (vec![key.clone()], values.iter().map(|value| vec![value]).collect())
            }
            _ => (
                selector.match_labels.keys().cloned().collect(),
                vec![selector.match_labels.values().collect()],
            ),
        };
        let (name, group) = (workload.into(), self.0.entry(keys.clone()).or_default());
        rows.iter().for_each(|values| group.file(values, &name, present));
        if group.0.is_empty() {
            self.0.remove(&keys);
        }
    }

    /// Every workload that selects the pod, and perhaps a few more.
    pub fn candidates<'a>(&'a self, pod: &'a PodView) -> impl Iterator<Item = &'a str> {
        let groups = self.0.iter().filter_map(|(keys, group)| {
            Some(group.get(keys.iter().map(|key| pod.label(key)).collect::<Option<Vec<_>>>()?))
        });
        groups.flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Requirement;

    fn pod(name: usize, labels: impl IntoIterator<Item = (String, String)>) -> PodView {
        PodView { name: name.to_string(), labels: labels.into_iter().collect(), ..PodView::default() }
    }

    #[test]
    fn the_indexes_miss_no_match_and_forget_what_is_removed() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut labels = || -> Vec<(String, String)> {
            let mut label = |key: &str| random.bool().then(|| (key.to_owned(), random.u8(..3).to_string()));
            ["a", "b", "c"].into_iter().filter_map(&mut label).collect()
        };
        let pods: Vec<_> = (0..60).map(|name| pod(name, labels())).collect();
        let operators = [Operator::In, Operator::NotIn, Operator::Exists, Operator::DoesNotExist];
        let selector = |number: usize| Selector {
            match_labels: labels().into_iter().take(number % 3).collect(),
            match_expressions: (labels().into_iter())
                .map(|(key, value)| Requirement {
                    key,
                    operator: operators[number % 4],
                    values: vec![value, "9".into()],
                })
                .collect(),
        };
        let selectors: Vec<_> = (0..200).map(selector).enumerate().collect();

        let (mut by_pod, mut by_selector) = (PodIndex::default(), SelectorIndex::default());
        pods.iter().for_each(|pod| by_pod.file(pod, true));
        selectors.iter().for_each(|(name, selector)| by_selector.file(&name.to_string(), selector, true));
        let mut matches = 0;
        for (name, selector) in &selectors {
            for pod in pods.iter().filter(|pod| pod.selected_by(selector)) {
                assert!(
                    by_pod.candidates(selector).is_none_or(|found| found.contains(&*pod.name)),
                    "{selector}"
                );
                assert!(by_selector.candidates(pod).any(|found| found == name.to_string()), "{selector}");
                matches += 1;
            }
        }
        assert!(matches > 1000, "only {matches} matches were checked");

        pods.iter().for_each(|pod| by_pod.file(pod, false));
        selectors.iter().for_each(|(name, selector)| by_selector.file(&name.to_string(), selector, false));
        assert!(by_pod.by_label.0.is_empty() && by_selector.0.is_empty());
    }

    #[test]
    fn a_label_that_all_workloads_share_does_not_widen_the_search() {
        let labels =
            |number: usize| [("app".into(), "shared".into()), ("instance".into(), number.to_string())];
        let selector = |number| Selector { match_labels: labels(number).into(), ..Selector::default() };
        let (mut by_pod, mut by_selector) = (PodIndex::default(), SelectorIndex::default());
        for number in 0..1000 {
            by_pod.file(&pod(number, labels(number)), true);
            by_selector.file(&number.to_string(), &selector(number), true);
        }
        assert_eq!(by_pod.candidates(&selector(7)), Some(["7"].into()));
        assert_eq!(by_selector.candidates(&pod(7, labels(7))).collect::<Vec<_>>(), ["7"]);
    }
}
