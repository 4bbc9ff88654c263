import unmasklab as ul


class Late(ul.decoders.Gaussian):
    def masked_probability(self, t, slot, slots):
        return t**3 + 0 * slot
