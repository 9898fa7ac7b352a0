//! Classical CAN data frames (ISO 11898-1): their length on the bus and their order in arbitration.

#[derive(Clone, Copy, Debug)]
pub(crate) struct CanFrame {
    pub identifier: u32,
    /// The identifier has 29 bits, not 11.
    pub is_extended: bool,
    pub payload_bytes: u32,
}

impl CanFrame {
    pub(crate) const MAX_STANDARD_IDENTIFIER: u32 = (1 << 11) - 1;
    pub(crate) const MAX_EXTENDED_IDENTIFIER: u32 = (1 << 29) - 1;

    /// The bits without stuffing and with the most stuffing, including the interframe space (Davis et al., 2007).
    pub(crate) fn count_bits(self) -> (u32, u32) {
        let stuffable = if self.is_extended { 54 } else { 34 } + 8 * self.payload_bytes;
        (stuffable + 13, stuffable + 13 + (stuffable - 1) / 4)
    }

    /// The arbitration field as a number, where the smaller wins: the base identifier, the IDE bit, the extension.
    pub(crate) fn compute_arbitration_key(self) -> u32 {
        match self.is_extended {
            true => (self.identifier >> 18) << 19 | 1 << 18 | self.identifier & ((1 << 18) - 1),
            false => self.identifier << 19,
        }
    }
}
