import unmasklab as ul


class Plain(ul.decoders.Random):
    pass
