//! Concatenation and slicing of lists.

use super::CollectionOps;
use super::rope::{MAX_LEAF_LEN, SHORT_LEAF_LEN};
use crate::heap::{End, GrowResult, TermRef};

impl CollectionOps<'_> {
    /// Returns the concatenation of `parts`, or `NONE` if all are empty.
    #[inline]
    pub(crate) fn concatenate_lists(self, parts: &[TermRef]) -> TermRef {
        if self.theory_data.one_sided {
            return self.combine_modulo_axioms(parts);
        }
        let (mut total, mut longest, mut longest_len) = (0, 0, 0);
        for (index, part) in parts.iter().enumerate() {
            let len = self.count_elements(*part);
            total += len;
            if len > longest_len {
                (longest, longest_len) = (index, len);
            }
        }
        if total == longest_len {
            return if total == 0 { TermRef::NONE } else { parts[longest] };
        }
        if total <= SHORT_LEAF_LEN {
            let (mut all, mut len) = ([TermRef::NONE; SHORT_LEAF_LEN], 0);
            for part in parts {
                let mut push =
                    |elements: &[TermRef]| elements.iter().for_each(|element| (all[len], len) = (*element, len + 1));
                match self.as_slice(part) {
                    Some(elements) => push(elements),
                    None => push(&self.to_vec(*part)),
                }
            }
            let get_classes = |part: &TermRef| match self.as_slice(part) {
                Some([]) => 0,
                Some([element]) => self.get_class(*element),
                _ => part.collection_header().classes,
            };
            return self.make_flat(&all[..len], parts.iter().map(get_classes).fold(0, |all, classes| all | classes));
        }
        let mut node = self.to_node(parts[longest]);
        for part in &parts[longest + 1..] {
            node = self.attach_part(node, part, End::Back);
        }
        for part in parts[..longest].iter().rev() {
            node = self.attach_part(node, part, End::Front);
        }
        node
    }

    /// A faster `concatenate_lists` for adding one `element` at the `end` of a leaf. Returns `None` in other cases.
    #[inline(always)]
    pub(crate) fn try_attach(self, list: TermRef, element: TermRef, end: End) -> Option<TermRef> {
        matches!(self.as_slice(&element)?, [_]).then(|| self.try_attach_element(list, element, end))?
    }

    /// As `try_attach`, for an `element` that is neither a list nor the identity.
    #[inline(always)]
    pub(crate) fn try_attach_element(self, list: TermRef, element: TermRef, end: End) -> Option<TermRef> {
        let theory_data = self.theory_data;
        if theory_data.one_sided || list.is_none() {
            return None;
        }
        let (elements, heap) = (self.as_slice(&list)?, &self.runtime.heap);
        let classes = match elements {
            [] => return Some(element),
            [only] => self.get_class(*only),
            _ => list.collection_header().classes,
        } | self.get_class(element);
        let sort = self.get_common_sort(classes)?;
        let (owner, elements) = match *elements {
            [only] => {
                let pair = if end == End::Back { [only, element] } else { [element, only] };
                return Some(heap.allocate_flat(theory_data.tag, sort, classes, &pair));
            }
            [first, second] => {
                let triple = if end == End::Back { [first, second, element] } else { [element, first, second] };
                return Some(heap.allocate_flat(theory_data.tag, sort, classes, &triple));
            }
            _ => match (heap.grow_in_place(list, elements, &[element], end), end) {
                (GrowResult::Grown(owner, elements), _) => (owner, elements),
                _ if elements.len() >= SHORT_LEAF_LEN => return None,
                (_, End::Back) => heap.allocate_buffer(elements, &[element], end),
                (_, End::Front) => heap.allocate_buffer(&[element], elements, end),
            },
        };
        Some(heap.allocate_slice(theory_data.tag, sort, classes, owner, elements))
    }

    #[inline(always)]
    fn attach_part(self, node: TermRef, part: &TermRef, end: End) -> TermRef {
        match (self.as_slice(part), end) {
            (Some([]), _) => node,
            (Some(elements), _) if elements.len() <= MAX_LEAF_LEN => self.extend_node(node, elements, end),
            (_, End::Front) => self.join_nodes(*part, node),
            (_, End::Back) => self.join_nodes(node, *part),
        }
    }

    /// The term of a list with `part` in place of one element.
    pub(crate) fn replace_element(self, list: TermRef, index: usize, part: TermRef) -> TermRef {
        if self.count_elements(part) == 1 && !self.theory_data.one_sided {
            return self.splice_node(list, index, 1, Some(part));
        }
        self.concatenate_lists(&[
            self.make_sublist(list, 0, index),
            part,
            self.make_sublist(list, index + 1, list.len()),
        ])
    }

    /// The term of elements `from..to` of any term of the kind, or `NONE` if there are none.
    #[inline]
    pub(crate) fn make_sublist(self, list: TermRef, from: usize, to: usize) -> TermRef {
        match to - from {
            0 => TermRef::NONE,
            _ if !list.has_tag(self.theory_data.tag) => list,
            1 => super::get_element(list, from),
            _ => self.slice_node(list, from, to),
        }
    }
}
