def test_a_value_comes_back(cache):
    assert cache.put("key", b"value") is True
    assert cache.put("key", b"other") is False
    assert cache.get("key") == b"value"
    assert cache.get("missing") is None
