def document_finding(hunt, case, environment, folder, settings):
    return case
