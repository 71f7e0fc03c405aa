"""Necks, and blocks that go before or after one."""
