"""Seeded random files of Envoy rules, and calls that mostly meet them."""

import random

import yaml

KEYS = ["a", "b", "path", "generic_key"]
VALUES = [
    "x",
    "xy",
    "xzy",
    "yx",
    "X",
    "/p/1",
    "10.0.0.1",
    "k:v",
    "7",
    "true",
    "longer-than-sixteen",
    "",
]
WILDCARDS = ["*", "x*", "*y", "x*y", "*z*", "/p/*", "*o*t*n", "x*x"]
NAMES = ["one", "two", "three"]
# A window of a second or a minute would end between the two services' answers.
UNITS = ["hour", "DAY", "Week", "month", "year"]


class Case:
    def __init__(self, seed, call_count):
        self.random = random.Random(seed)
        self.domains = {name: self.level(1) for name in ("edge", "mesh")}
        self.files = {
            f"{name}.yaml": yaml.safe_dump({"domain": name, "descriptors": rules})
            for name, rules in self.domains.items()
        }
        self.calls = [self.call() for _ in range(call_count)]

    def chance(self, share):
        return self.random.random() < share

    def level(self, depth):
        rules = {}
        for _ in range(self.random.randint(1, 3) + 6 * (depth == 1)):
            key = self.random.choice(KEYS)
            value = self.random.choice(self.random.choice([VALUES, WILDCARDS, [""]]))
            rules[key, value] = self.rule(key, value, depth)
        return list(rules.values())

    def rule(self, key, value, depth):
        rule = {"key": key} | ({"value": value} if value else {})
        for switch in ("shadow_mode", "quota_mode", "detailed_metric", "value_to_metric"):
            if self.chance(0.2):
                rule[switch] = True
        if "*" in value and self.chance(0.5):
            rule["share_threshold"] = True
        if self.chance(0.85):
            rule["rate_limit"] = self.rate_limit()
        if depth < 3 and self.chance(0.5):
            rule["descriptors"] = self.level(depth + 1)
        return rule

    def rate_limit(self):
        count = self.random.choice([0, 1, 2, 5, 9, 20, 60, 2**32 - 1])
        limit = {"unit": self.random.choice(UNITS), "requests_per_unit": count}
        if self.chance(0.1):
            limit = {"unlimited": True}
        name, replaced = self.random.sample(NAMES, 2)
        if self.chance(0.5):
            limit["name"] = name
        if self.chance(0.25):
            limit["replaces"] = [{"name": replaced}]
        return limit

    def descriptor(self, rules):
        entries = []
        while rules and not (entries and self.chance(0.35)):
            rule = self.random.choice(rules)
            value = rule.get("value", "*")
            if "*" in value and self.chance(0.5):
                value = value.replace("*", self.random.choice(["", "x", "zy"]))
            elif "*" in value or self.chance(0.1):
                value = self.random.choice(VALUES)
            entries.append({"key": rule["key"], "value": value})
            rules = rule.get("descriptors")
        if self.chance(0.05):
            entries.insert(self.random.choice([0, 9]), {"key": "b", "value": "x"})
        descriptor = {"entries": entries}
        if self.chance(0.1):
            # That service takes two units' counters for one while their windows have one start, so
            # these entries are no rule's.
            count = self.random.choice([0, 3, 10])
            descriptor["entries"] = [*entries[:1], {"key": "own", "value": "limit"}]
            descriptor["limit"] = {"requestsPerUnit": count, "unit": "DAY"}
        if self.chance(0.2):
            descriptor["hitsAddend"] = self.random.choice([0, 0, 1, 4, 11, 2**33])
        return descriptor

    def call(self):
        domain = self.random.choice(list(self.domains))
        count = self.random.randint(1, 4)
        descriptors = [self.descriptor(self.domains[domain]) for _ in range(count)]
        if self.chance(0.1):
            descriptors.append(descriptors[0])
        addend = self.random.choice([0, 0, 0, 1, 3])
        return {"domain": domain, "descriptors": descriptors, "hitsAddend": addend}
