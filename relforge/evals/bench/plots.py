def plots(results):
    return {}
